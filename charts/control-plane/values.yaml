image: ""
placement: []
secrets: []
env: {}
labels: {}
modelsNetwork: ""

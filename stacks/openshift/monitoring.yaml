# Has a Prometheus that watches this namespace scrape the GPU operator's exporter.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: gpus}
spec:
  namespaceSelector: {matchNames: [nvidia-gpu-operator]}
  selector: {matchLabels: {app: nvidia-dcgm-exporter}}
  endpoints: [{port: gpu-metrics, interval: 15s}]

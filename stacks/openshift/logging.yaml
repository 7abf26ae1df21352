# Copies the cluster's warnings, which it forgets after hours, into a pod's log for the log collector to keep.
apiVersion: v1
kind: ServiceAccount
metadata: {name: warnings}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: logging-warnings}
rules: [{apiGroups: [""], resources: [events], verbs: [watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: logging-warnings}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: logging-warnings}
subjects: [{kind: ServiceAccount, name: warnings, namespace: logging}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: warnings}
spec:
  selector: {matchLabels: {app: warnings}}
  template:
    metadata: {labels: {app: warnings}}
    spec:
      serviceAccountName: warnings
      terminationGracePeriodSeconds: 1
      containers:
        - name: warnings
          image: python:3.13-slim
          command:
            - python3
            - -uc
            - |
              import pathlib, ssl, urllib.request
              account = pathlib.Path("/var/run/secrets/kubernetes.io/serviceaccount")
              url = "https://kubernetes.default.svc/api/v1/events?watch=true&fieldSelector=type=Warning"
              while True:
                  request = urllib.request.Request(url, headers={"Authorization": f"Bearer {(account / 'token').read_text()}"})
                  for line in urllib.request.urlopen(request, context=ssl.create_default_context(cafile=account / "ca.crt")):
                      print(line.decode(), end="")

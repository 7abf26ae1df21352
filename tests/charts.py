"""Small Helm charts. The engine's takes the keys of swiss's, and runs the stand-in server beside the weights."""

ENGINE = {
    "charts/vllm/Chart.yaml": "{apiVersion: v2, name: vllm, version: 1.0.0}",
    "charts/vllm/templates/all.yaml": """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  strategy: {{ toJson .Values.strategy }}
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata:
      labels: {{ toJson (merge (dict "app" .Release.Name) .Values.podLabels) }}
    spec:
      containers:
        - name: vllm
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
          command: [python3, {{ .Values.model.mountPath }}/engine.py]
          args: {{ toJson .Values.extraArgs }}
          env: {{ toJson .Values.env }}
          readinessProbe: {httpGet: {path: /health, port: {{ .Values.service.port }}}, periodSeconds: 1}
          volumeMounts: [{name: model, mountPath: {{ .Values.model.mountPath }}}]
      volumes: [{name: model, hostPath: {path: {{ .Values.model.localPath }}}}]
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}}
spec: {selector: {app: {{ .Release.Name }}}, ports: [{port: {{ .Values.service.port }}, name: http-inference}]}
""",
}
SETTINGS = {
    "apps/chart/Chart.yaml": "{apiVersion: v2, name: settings, version: 1.0.0}",
    "apps/chart/values.yaml": "colour: red",
    "apps/chart/templates/all.yaml": """\
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {colour: {{ .Values.colour }}, namespace: {{ .Release.Namespace }}}
""",
}
_OPERATOR = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: operator
          image: python:3.13-slim
          command: [sleep, "9999"]
          env: [{name: VALIDATOR_IMAGE, value: "nvcr.io/nvidia/validator:v1"}]
"""
OPERATORS = {
    **{f"charts/{name}/Chart.yaml": f"{{apiVersion: v2, name: {name}, version: 1.0.0}}" for name in ("gpu", "network")},
    **{f"charts/{name}/templates/operator.yaml": _OPERATOR for name in ("gpu", "network")},
    "charts/gpu/templates/policy.yaml": """\
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata: {name: cluster-policy}
spec:
  {{- range list "operator" "daemonsets" "toolkit" "dcgm" "dcgmExporter" "gfd" "nodeStatusExporter" }}
  {{ . }}: {}
  {{- end }}
  driver: {repository: nvcr.io/nvidia, image: driver, version: 580.126.20}
  devicePlugin: {{ toJson (.Values.devicePlugin | default dict) }}
""",
}

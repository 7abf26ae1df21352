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

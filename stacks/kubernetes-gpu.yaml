# Plain Kubernetes, with the operators from NVIDIA's Helm charts.
kubernetes: {context: kubernetes-gpu}
cluster:
  platform: kubernetes
  version: "1.34"
  operators:
    network: {version: 26.1.2}  # the line that does RDMA with this GPU operator
  gpus:
    timeSlicing:
      halves: {replicas: 2, nodes: [gpu-2]}
  network:
    rdma: {fabric: [ens1f0np0]}
  tenants:
    research:
      gpus: 4
      devices: {rdma/fabric: 4, nvidia.com/gpu.shared: 2}
      editors: [researchers]
  argocd: {repoURL: "https://git.example.com/platform/clusters.git"}

# The base of openshift-dev and openshift-prod: an air-gapped OpenShift cluster with two tenants.
kubernetes: {}
registries:
  mirror.example.com:8443: {username: puller, password: {secret: mirrorPassword}}
cluster:
  platform: openshift
  version: "4.20"
  mirror:
    registry: mirror.example.com:8443
    caCertificate: stacks/openshift/mirror-ca.crt
  machines:
    worker: {kernelArguments: [iommu=pt], modules: [ib_umad]}
  network:
    sriov:
      fabric: {interfaces: [ens1f0np0], count: 8, rdma: true}
    attachments:
      fabric: {sriov: fabric, ipam: {type: whereabouts, range: 192.168.100.0/24}}
  storage:
    shared: {nfs: {server: nfs.example.com, path: /exports/cluster}, default: true}
  oauth:
    company: {openId: {issuer: "https://login.example.com", clientId: openshift, clientSecret: {secret: oauthSecret}}}
  tenants:
    research:
      gpus: 2
      devices: {openshift.io/fabric: 2}
      networks: [fabric]
      editors: [researchers]
    products:
      gpus: 1
      editors: [product-engineers]
      viewers: [support]
  argocd: {repoURL: "https://git.example.com/platform/clusters.git"}
applications:
  - name: monitoring
    source: {manifests: stacks/openshift/monitoring.yaml}
    namespace: gpu-monitoring
  - name: logging
    source: {manifests: stacks/openshift/logging.yaml}
    allow: {clusterKinds: [ClusterRole, ClusterRoleBinding]}

"""What `status` and `up` say about workloads that are not simply running."""

import yaml

from modelyard.sandbox.stage import OnKubernetes
from tests.live.cluster import kubectl, needs_a_cluster

pytestmark = needs_a_cluster


def test_a_workload_without_a_ready_pod_is_called_offline_and_one_scaled_to_zero_is_stopped(cluster_site):
    site, deployment = cluster_site, OnKubernetes().application
    never_ready = deployment("1", readinessProbe={"exec": {"command": ["false"]}})
    switched_off = deployment("1")
    switched_off["spec"]["replicas"] = 0
    slow = site.add_application("slow", {"apps/slow/all.yaml": yaml.dump(never_ready)}, syncPolicy={"timeout": "3s"})
    off = site.add_application("off", {"apps/off/all.yaml": yaml.dump(switched_off)})
    assert "It is offline until it is ready" in site.failure()

    kubectl("scale", "--replicas=0", "-n", slow, "deployment/main")

    services = site.modelyard("status", "--json", status=1)["services"]
    states = [[row["state"] for row in services if name in row["name"]] for name in (slow, off)]
    assert states == [["stopped"], ["healthy"]]

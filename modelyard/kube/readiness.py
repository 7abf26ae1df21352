"""Which objects a run waits for, and when each is ready."""

from modelyard.kube import health
from modelyard.kube.client import Cluster
from modelyard.manifests.bundle import Item
from modelyard.manifests.objects import Json, condition, is_workload
from modelyard.providers.rollout import Verdict


def is_awaited(item: Item) -> bool:
    is_custom = "." in item.key.group and not item.key.group.endswith(".k8s.io")
    return is_workload(item.manifest) or item.key.kind == "CustomResourceDefinition" or is_custom


def judge(cluster: Cluster, live: Json, attempts: int = 3, *, is_new: bool = False) -> Verdict:
    """A custom resource that has no Ready condition is taken to need none."""
    if is_workload(live):
        return health.judge(cluster, live, attempts, is_new=is_new)
    if live["kind"] == "CustomResourceDefinition":
        is_ready, reason = condition(live, "Established").get("status") == "True", "not established yet"
    else:
        ready = condition(live, "Ready")
        is_ready, reason = (
            ready.get("status", "True") == "True",
            f"not ready: {ready.get('message') or ready.get('reason')}",
        )
    return Verdict("healthy") if is_ready else Verdict("progressing", reason)

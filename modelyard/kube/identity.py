"""Remembering which cluster a stack went to. A changed kubeconfig must not deploy it to another."""

import sys

import pulumi
from pulumi import dynamic

from modelyard.errors import ModelyardError
from modelyard.kube.client import Forbidden, connect
from modelyard.plain import Json
from modelyard.providers.base import HOW_TO_REBUILD, is_switched_on


def _identity(context: str | None, known: str = "") -> str:
    """Empty for a user who may not read it."""
    sys.tracebacklimit = 0  # the provider's host prints whole tracebacks
    cluster = connect(context)
    try:
        found = str(cluster.send("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"])
    except Forbidden:
        return known
    if known not in ("", found) and not is_switched_on("MODELYARD_REBUILD"):
        raise ModelyardError(
            f"The cluster at {cluster.address} is not the one that this stack was deployed to. {HOW_TO_REBUILD}"
        )
    return found


class ClusterProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def create(self, props: Json) -> dynamic.CreateResult:
        return dynamic.CreateResult("cluster", props | {"identity": _identity(props.get("context"))})

    def diff(self, _id: str, _olds: Json, _news: Json) -> dynamic.DiffResult:
        identity = _identity(_news.get("context"), _olds["identity"])
        return dynamic.DiffResult((identity, _news.get("context")) != (_olds["identity"], _olds.get("context")))

    def update(self, _id: str, _olds: Json, _news: Json) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_news | {"identity": _identity(_news.get("context"), _olds["identity"])})

    def read(self, id_: str, props: Json) -> dynamic.ReadResult:
        return dynamic.ReadResult(id_, props | {"identity": _identity(props.get("context"), props["identity"])})


class Cluster(dynamic.Resource, module="kubernetes", name="Cluster"):
    identity: pulumi.Output[str]

    def __init__(self, name: str, context: str | None) -> None:
        super().__init__(ClusterProvider(), name, {"context": context, "identity": None})

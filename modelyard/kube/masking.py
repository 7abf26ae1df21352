"""What to hide in a pod's log, read from the Secrets and the env files' ConfigMaps that the pod uses."""

import base64
import re
from collections.abc import Iterator

from modelyard.kube.client import Cluster, Forbidden
from modelyard.manifests.changes import secret_keys
from modelyard.manifests.objects import key_of, manifest, maps_in
from modelyard.plain import Json, dig
from modelyard.providers.masking import KnownSecrets, LogMask
from modelyard.providers.redaction import texts_to_mask

# The fields of a pod's spec that name a Secret or a ConfigMap, in a variable or in a volume.
_REFERENCES = {
    "Secret": ("secretKeyRef", "secretRef", "secret"),
    "ConfigMap": ("configMapKeyRef", "configMapRef", "configMap"),
}
_NAMED_BY_CONTENT = re.compile(r".*-[2456789bcdfghkmt]{10}")  # as Kustomize names what it generates
_NOTHING = KnownSecrets()


def mask_of(cluster: Cluster, pod: Json, known: KnownSecrets = _NOTHING) -> LogMask:
    """Return the mask for a pod's log. It has an obstacle if the pod got a value that can no longer be read."""
    values, obstacles = set(known.values), []
    for kind, name, is_optional in _references(pod):
        if name in known.names:
            continue
        try:
            live = cluster.find(manifest("v1", kind, name, key_of(pod).namespace))
        except Forbidden:
            if kind == "Secret":
                obstacles.append(f"its pod uses the Secret {name}, which this account may not read")
            continue
        if not live:
            if kind == "Secret" and not is_optional:
                obstacles.append(f"its pod uses the Secret {name}, which is gone")
        elif secret_keys(live):
            values |= values_in(live)
            # Other values would come under another name, so such a ConfigMap's later writes are to its metadata.
            is_constant = kind == "ConfigMap" and _NAMED_BY_CONTENT.fullmatch(name)
            if not is_constant and _last_change(live) > _start_of(pod):
                obstacles.append(f"the {kind} {name} has changed since its pod started")
    return LogMask(frozenset(values), next(iter(obstacles), None))


def values_in(item: Json) -> set[str]:
    """Return what to mask in logs for an object's secret data."""
    values: set[str] = set()
    for key in secret_keys(item):
        value = item["data"][key]
        if item["kind"] == "Secret":
            value = base64.b64decode(value).decode("utf-8-sig", "replace")
        values |= texts_to_mask(key, value.strip())
    return values


def _references(pod: Json) -> Iterator[tuple[str, str, bool]]:
    """Yield the kind and name of each object that the pod reads, and whether it may be absent."""
    for section in maps_in(pod["spec"]):
        for kind, fields in _REFERENCES.items():
            for reference in (section[field] for field in fields if isinstance(section.get(field), dict)):
                if name := reference.get("name") or reference.get("secretName"):
                    yield kind, name, bool(reference.get("optional"))


def _last_change(live: Json) -> str:
    """Return when a writer of the object's data last wrote. Such times are all in UTC, so they compare as text."""
    managers = [] if live.get("immutable") else live["metadata"].get("managedFields", [])
    writes = [manager.get("time", "") for manager in managers if "f:data" in manager.get("fieldsV1", {})]
    return str(max([live["metadata"]["creationTimestamp"], *writes]))


def _start_of(pod: Json) -> str:
    """Return when the oldest container whose log is kept started. A pod may have waited long for its Secret."""
    starts = [state["startedAt"] for state in maps_in(pod.get("status")) if state.get("startedAt")]
    return str(max(min(starts, default=""), dig(pod, "metadata.creationTimestamp")))

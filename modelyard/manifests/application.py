"""The release of one application."""

import base64
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from modelyard.checkout import Checkout
from modelyard.errors import ModelyardError, suggest
from modelyard.manifests import edge, helm, kustomize, parts, reading
from modelyard.manifests.bundle import Bundle, Facts, Given, Item, digest_of
from modelyard.manifests.objects import (
    OWN_PREFIX,
    Json,
    annotation,
    is_workload,
    key_of,
    manifest,
    maps_in,
    merged,
    pod_templates,
)
from modelyard.plan import logins
from modelyard.providers.wire import dig
from modelyard.stackfile.applications import Application
from modelyard.validation import Mistake, as_typed

CRD = "CustomResourceDefinition"
CONTENTS = f"{OWN_PREFIX}contents"
_HOOKS = {"pre-install": -1, "post-install": 1, "post-upgrade": 1, "PreSync": -1, "Sync": 0, "PostSync": 1}
_CLUSTER_WIDE = re.compile(
    r"Cluster.*|Namespace|Node|PersistentVolume|CustomResourceDefinition|APIService|CSIDriver|FlowSchema|"
    r"(Storage|Ingress|Priority|Runtime|Gateway|Device|VolumeSnapshot)Class|.*WebhookConfiguration|"
    r".*AdmissionPolicy(Binding)?|PriorityLevelConfiguration|SecurityContextConstraints"
)


def bundle(given: Given, app: Application, files: Checkout) -> Bundle:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,51}[a-z0-9])?", app.release):
        raise Mistake(
            ["name"], "Kubernetes takes up to 53 of a-z, 0-9, '-' and '.'. Change it, or set source.chart.release"
        )
    found = _rendered(app, files)
    left_out = [item for item in found if helm.hooks(item) and not helm.hooks(item) & _HOOKS.keys()]
    found = [item for item in found if item not in left_out]
    items = arranged(
        given, [*found, *_additions(given, app, found)], app.home, app.allow.cluster_kinds if app.allow else []
    )
    if app.route:
        services = [it.key.name for it in items if (it.key.kind, it.key.namespace) == ("Service", app.home)]
        if app.route.service not in services:
            raise Mistake(
                ["route"],
                f"the application has no Service '{app.route.service}'. {suggest(app.route.service, services)}",
            )
    notes = tuple(f"Application {app.name}: {key_of(it)} is left out, as no install runs that hook." for it in left_out)
    return Bundle(app.release, [replace(it, timeout=app.sync_policy.timeout) for it in items], notes, files.commit)


def _rendered(app: Application, files: Checkout) -> list[Json]:
    if chart := app.source.chart:
        values = [files.read(layer) if isinstance(layer, str) else layer for layer in chart.values]
        folder = (
            helm.pulled(chart.repo, str(chart.name), str(chart.version)) if chart.repo else files.inside(chart.path)
        )
        return helm.render(folder, app.release, app.home, values, chart.kube_version, chart.api_versions)
    return (
        kustomize.build(files, app.source.kustomize)
        if app.source.kustomize
        else reading.from_files(files, app.source.manifests)
    )


def _additions(given: Given, app: Application, found: list[Json]) -> Iterator[Json]:
    """What the stack file gives it. The stack's own logins are not among them, since its pods could read those."""
    secrets: dict[str, dict[str, bytes]] = defaultdict(dict)
    for path, reference in app.secrets.items():
        if not (match := re.fullmatch(r"([a-z0-9][a-z0-9.-]*)(?:/([\w.-]+))?", path)):
            raise Mistake(["secrets", path], "expected a Secret's name and one of its keys, such as db/password")
        secrets[match[1]][match[2] or "value"] = given.secrets.values[reference]
    yield from (parts.secret(name, app.home, data) for name, data in secrets.items())
    if app.registry_auth:
        yield parts.pull_secret(app.release, app.home, logins.of_application(app, given.secrets))
        for template in (
            it for item in found if key_of(item).namespace in ("", app.home) for it in pod_templates(item)
        ):
            template["spec"].setdefault("imagePullSecrets", []).append({"name": parts.pull_secret_name(app.release)})
    if app.use_models:
        alias = {
            "type": "ExternalName",
            "externalName": f"{edge.inside_service(given)}.{given.namespace}.svc.cluster.local",
        }
        yield manifest("v1", "Service", given.names.edge, app.home, spec=alias)


def arranged(given: Given, found: list[Json], home: str, cluster_kinds: Collection[str] = ()) -> list[Item]:
    """Each in its namespace and its step, and as the API server will keep it."""
    scopes = {dig(it, "spec.names.kind"): dig(it, "spec.scope") == "Namespaced" for it in found if it["kind"] == CRD}
    known = dict.fromkeys(cluster_kinds, False) | scopes
    objects = [_as_kept(_placed(item, home, given.facts, known)) for item in found]
    contents = {key_of(it): it for it in objects if it["apiVersion"] == "v1" and it["kind"] in ("ConfigMap", "Secret")}
    for item in filter(is_workload, objects):
        for template in pod_templates(item):
            words = {value for it in maps_in(template["spec"]) for value in it.values() if isinstance(value, str)}
            used = [
                it
                for key, it in sorted(contents.items())
                if key.name in words and key.namespace == key_of(item).namespace
            ]
            if data := [[it.get("data"), it.get("binaryData")] for it in used if it.get("type") != parts.LOGINS]:
                template |= merged(template, {"metadata": {"annotations": {CONTENTS: digest_of(data, given.hash_key)}}})
    return [Item(item, _step_of(item, scopes)) for item in objects]


def _placed(item: Json, home: str, facts: Facts, known: Mapping[str, bool]) -> Json:
    if (is_namespaced := facts.is_namespaced(item)) is None:
        is_namespaced = known.get(item["kind"], not _CLUSTER_WIDE.fullmatch(item["kind"]))
    return merged(
        item, {"metadata": {"namespace": str(key_of(item).namespace or home) or None if is_namespaced else None}}
    )


def _as_kept(item: Json) -> Json:
    """The server turns stringData into data, and would remove a finished job, which then looks deleted."""
    if item["kind"] == "Secret" and isinstance(texts := item.get("stringData"), dict):
        data = {key: base64.b64encode(str(as_typed(text)).encode()).decode() for key, text in texts.items()}
        return merged(item, {"stringData": None, "data": data})
    return (
        merged(item, {"spec": {"ttlSecondsAfterFinished": None}}) if item["kind"] == "Job" and "spec" in item else item
    )


def _step_of(item: Json, own_kinds: Collection[str]) -> tuple[int, ...]:
    """By its hook, its wave or weight, and then its kind. An operator is running before its own kinds are written."""
    hook = min((_HOOKS[hook] for hook in helm.hooks(item) & _HOOKS.keys()), default=0)
    wave = annotation(item, "argocd.argoproj.io/sync-wave").strip() or annotation(item, "helm.sh/hook-weight") or "0"
    if not re.fullmatch(r"[-+]?\d{1,9}", wave):
        raise ModelyardError(f"{key_of(item)}: its sync-wave or hook-weight is not a whole number. Correct it.")
    if item["kind"] in ("Namespace", CRD):
        return -2, int(wave), 0
    return hook, int(wave), 2 if item["kind"] in own_kinds else int(is_workload(item))

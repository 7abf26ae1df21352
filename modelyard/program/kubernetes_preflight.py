"""Checking a plan against the cluster before any of it is declared, so that a refusal writes and stops nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pulumi

from modelyard.errors import ModelyardError
from modelyard.kube import capacity, survey
from modelyard.kube.client import Cluster, Objects
from modelyard.kube.compare import Comparison
from modelyard.manifests.bundle import KEY_ID, MODEL, PROTECT, Bundle, owner_of, target_of
from modelyard.manifests.objects import OWNER, RELEASE, Key, annotation, is_workload, key_of, label, manifest
from modelyard.plain import Json, dig
from modelyard.plan import control_plane, provenance
from modelyard.plan.stack import Plan
from modelyard.program import cluster_preflight
from modelyard.project import StackFile
from modelyard.providers import ownership, scope
from modelyard.providers.base import is_switched_on
from modelyard.report import Change
from modelyard.stackfile.applications import Application


@dataclass(frozen=True)
class Preflight:
    """The cluster as it was when the run began."""

    cluster: Cluster
    file: StackFile
    plan: Plan[Bundle]

    @cached_property
    def owned(self) -> dict[Key, Json]:
        return survey.owned(self.cluster, self.file, self.plan.releases)

    @cached_property
    def room(self) -> capacity.Room:
        return capacity.Room.of(self.cluster, target_of(self.file).namespace)

    @cached_property
    def left_over(self) -> Objects:
        """An application that cannot be rendered keeps all that it has."""
        declared = {item.key for bundle in self.plan.releases for item in bundle.items}
        untouched = {app.release for app in self.file.stack.applications if app.name in self.plan.problems}
        undeclared = [live for key, live in self.owned.items() if key not in declared and survey.is_left_over(live)]
        return [live for live in undeclared if label(live, RELEASE) not in untouched]

    @cached_property
    def dropped_models(self) -> Objects:
        models, run = self.file.names.models, scope.current()
        found = [live for live in self.left_over if is_workload(live) and label(live, RELEASE) == models]
        return [] if run and models not in run.prunes else found

    @cached_property
    def _applications(self) -> dict[str, Application]:
        return {app.release: app for app in self.file.stack.applications}

    def ignores_drift(self, bundle: Bundle) -> bool:
        app = self._applications.get(bundle.name)
        return app is not None and app.drift_detection == "manifest"

    def check_the_stack(self, hash_key: str) -> None:
        for key, live in self.owned.items():
            if is_workload(live) and (
                problem := ownership.other_key(annotation(live, KEY_ID), ownership.key_id(hash_key))
            ):
                raise ModelyardError(f"{key} {problem}.")
        server = self.owned.get(Key("apps", "Deployment", target_of(self.file).namespace, self.file.names.server))
        is_a_persons = (
            not scope.current() and not pulumi.runtime.is_dry_run() and not is_switched_on("MODELYARD_TAKE_OVER")
        )
        if is_a_persons and annotation(server, control_plane.STATE_LABEL) and dig(server, "status.readyReplicas"):
            raise control_plane.handed_over(self.file.names)

    def obstacles(self, bundle: Bundle, compared: list[Comparison], *, is_built_first: bool) -> list[str]:
        """`is_built_first` says that this run changes the cluster itself before it comes to the models."""
        stack = self.file.stack
        app = self._applications.get(bundle.name)
        section = stack.cluster if bundle is self.plan.cluster else None
        adopts = bool((app and app.adopt) or (section and section.adopt))
        found = [f"{it.item.key}: {problem}." for it in compared if (problem := self._obstacle(it, adopts))]
        if section and not scope.current():
            found = [*cluster_preflight.obstacles(self.cluster, section, compared), *found]
        if bundle is self.plan.models:
            found += [*self._for_the_models(compared), *([] if is_built_first else self._without_room(compared))]
        return list(dict.fromkeys(found))

    def _obstacle(self, found: Comparison, adopts: bool) -> str | None:
        key, holder = found.item.key, label(found.live, OWNER)
        if found.item.is_receipt and scope.current():
            return _beyond_the_grant(found.change) if found.change else None
        if found.item.is_patch and not found.live:
            return found.lacks if key.kind == "Node" else None  # an operator may make it
        if (
            found.live
            and not found.item.is_patch
            and holder != owner_of(self.file)
            and (holder or not (adopts or key.kind == "Namespace"))
        ):
            fix = (
                "Remove that one"
                if holder
                else "Remove that one or, for an application or the cluster, set `adopt: true`"
            )
            return f"it already exists and belongs to {f'the stack {holder}' if holder else 'someone else'}. {fix}"
        if not self.cluster.served(found.item.manifest["apiVersion"], key.kind) and not self._may_come(found):
            return found.lacks
        return found.refusal if found.change else None

    def _may_come(self, found: Comparison) -> bool:
        """Whether something that this run deploys may add its kind."""
        apps = self.file.stack.applications
        waves = [app.wave for app in apps if app.release == label(found.item.manifest, RELEASE)]
        defined = [
            it.manifest
            for bundle in self.plan.releases
            for it in bundle.items
            if it.key.kind == "CustomResourceDefinition"
        ]
        is_defined = any((dig(it, "spec.group"), dig(it, "spec.names.kind")) == found.item.key[:2] for it in defined)
        return is_defined or bool(self.file.stack.cluster) or any(app.wave < wave for wave in waves for app in apps)

    def _for_the_models(self, compared: list[Comparison]) -> Iterator[str]:
        site, namespace = self.file.stack.site, target_of(self.file).namespace
        for live in (live for live in self.dropped_models if annotation(live, PROTECT)):
            yield f"{key_of(live)}: is protected. Put the model back, deploy it without `protect`, and then remove it."
        declared = {item.key for bundle in self.plan.releases for item in bundle.items}
        claim = manifest("v1", "PersistentVolumeClaim", str(site.weights_claim), namespace)
        if site.weights_claim and compared and key_of(claim) not in declared and not self.cluster.find(claim):
            yield f"{key_of(claim)}: does not exist. Create it, or correct site.weightsClaim."
        for name, found in self._models(compared).items():
            marks = dig(found.live, "metadata.annotations") or {}
            if problem := provenance.rewritten(self.plan.documents[name].release, marks):
                yield f"{found.item.key}: {problem}"

    def _models(self, compared: list[Comparison]) -> dict[str, Comparison]:
        workloads = {server.workload for server in self.plan.models.servers.values()}
        return {it.item.key.name: it for it in compared if it.item.key in workloads}

    def _without_room(self, compared: list[Comparison]) -> Iterator[str]:
        starting = [name for name, it in self._models(compared).items() if it.restarts or not it.live]
        leaving = [*starting, *(label(live, MODEL) for live in self.dropped_models)]
        for server in map(self.plan.models.servers.__getitem__, starting):
            if problem := self.room.obstacle(server, self.file.stack.site.gpu.resource, leaving):
                yield f"{server.workload}: {problem}"


def _beyond_the_grant(change: Change) -> str:
    kinds = sorted({field.path.removeprefix("data").strip('.["]').partition(".")[0] for field in change.fields})
    cause = f"a change to {' and '.join(kinds) or 'its objects'} is beyond the control plane's `rbac`"
    return f"{cause}. Have a person run `MODELYARD_TAKE_OVER=1 pulumi up`"

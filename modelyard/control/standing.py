"""Where each unit stands: whether it is in sync with Git, and whether it is healthy. The two are separate."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from modelyard.commands.observe import Health, health_of
from modelyard.commands.report import Change
from modelyard.control.desired import Desired, Unit
from modelyard.differences import SECRET, differences
from modelyard.plan.names import Names
from modelyard.providers import companions, overlap, update
from modelyard.providers.base import NAMESPACE, labels_of, owner_of
from modelyard.providers.cost import Cost, cost_of
from modelyard.providers.engine import Engine, Json
from modelyard.providers.record import digest_of, record_in
from modelyard.providers.secrecy import wrap_parts
from modelyard.providers.spec import ServiceSpec
from modelyard.providers.waiting import without_lost
from modelyard.providers.wire import dig

Sync = Literal["synced", "out of sync", "drifted", "rolled back", "orphaned", "invalid", "unknown"]
_WORST_FIRST = ("failed", "missing", "progressing", "unknown", "healthy")


@dataclass(frozen=True)
class Standing:
    unit: Unit
    services: list[Health] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)  # that a sync would make
    drifted: frozenset[str] = frozenset()  # the services of those that were edited by hand
    rolled_back: frozenset[str] = frozenset()
    orphans: list[str] = field(default_factory=list)
    is_known: bool = True

    @property
    def sync(self) -> Sync:
        verdicts: dict[Sync, object] = {
            "unknown": not self.is_known,
            "invalid": self.unit.problem,
            "rolled back": self.rolled_back,
            "drifted": self.drifted,
            "out of sync": self.changes,
            "orphaned": self.orphans,
        }
        return next((word for word, holds in verdicts.items() if holds), "synced")

    @property
    def health(self) -> str:
        return min(
            (it.state for it in self.services),
            key=_WORST_FIRST.index,
            default="healthy" if self.is_known else "unknown",
        )

    @property
    def is_only_drift(self) -> bool:
        return bool(self.changes) and all(change.name in self.drifted for change in self.changes)

    @property
    def changes_only_routes(self) -> bool:
        """Of the edge: no key or certificate changes, only the gate's policy."""
        paths = {field.path for change in self.changes for field in change.fields}
        return self.unit.kind == "Edge" and not self.drifted and paths == {'configs["/gate/policy.json"].name'}

    @property
    def situation(self) -> str:
        """The same for as long as another try would meet the same thing."""
        changes = [(change.name, change.fields) for change in self.changes]
        return hashlib.sha256(repr([self.unit.fingerprint, changes, self.orphans]).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Swarm:
    """One look at the target."""

    engine: Engine
    services: dict[str, Json]
    tasks: Mapping[str, list[Json]]  # by the service's id
    nodes: list[Json]

    @classmethod
    def of(cls, engine: Engine) -> "Swarm":
        services, tasks = engine.get("/services"), defaultdict(list)
        for task in without_lost(engine, engine.get("/tasks")):
            tasks[task.get("ServiceID", "")].append(task)
        return cls(engine, {service["Spec"]["Name"]: service for service in services}, tasks, engine.get("/nodes"))


def standings(desired: Desired, swarm: Swarm | None, prunes: bool) -> dict[str, Standing]:
    """`prunes` is for the Swarm stacks that are no longer declared."""
    if not swarm:
        return {name: Standing(unit, is_known=False) for name, unit in desired.units.items()}
    by_stack: dict[str, list[str]] = defaultdict(list)
    for name, live in sorted(swarm.services.items()):
        if owner_of(live) == desired.owner and not companions.is_companion(live):
            by_stack[labels_of(live).get(NAMESPACE, name)].append(name)
    declared = {name for unit in desired.units.values() for name in unit.specs}
    gone = by_stack.keys() - {unit.stack for unit in desired.units.values()}
    units = [*desired.units.values(), *(_removed(desired, stack, prunes) for stack in sorted(gone))]
    found = (_standing(unit, swarm, [name for name in by_stack[unit.stack] if name not in declared]) for unit in units)
    return {it.unit.name: it for it in found if it.unit.kind != "Removed" or it.orphans}


def _removed(desired: Desired, stack: str, prunes: bool) -> Unit:
    """Only a person takes away the edge or the server itself."""
    prunes &= not Names(desired.file.name).is_reserved(stack)
    return Unit(f"{stack} (removed)" if stack in desired.units else stack, "Removed", stack, None, prunes, prunes)


def _standing(unit: Unit, swarm: Swarm, others: list[str]) -> Standing:
    live = {name: swarm.services[name] for name in [*unit.specs, *others] if name in swarm.services}
    healths = [
        health_of(swarm.engine, name, service, swarm.tasks.get(service["ID"], [])) for name, service in live.items()
    ]
    healths += [Health(name, "missing") for name in unit.specs if name not in live]
    changes, drifted, rolled_back = [], set(), set()
    for name, wanted in unit.specs.items():
        if name not in live:
            changes.append(Change("service", name, "create", cost=Cost.STARTS))
            continue
        wanted, was_sent = _as_last_sent(unit, wanted, live[name])
        if (was_sent and unit.ignores_drift) or (running := update.declared_spec(swarm.engine, live[name])) == wanted:
            continue
        change = _change(unit, name, running, wanted, live[name])
        overlaps = change.cost is Cost.OFFLINE and name in unit.may_overlap and _has_room(swarm, wanted, live[name])
        changes.append(replace(change, cost=Cost.ROLLING) if overlaps else change)
        if was_sent:
            drifted.add(name)
        elif (dig(live[name], "UpdateStatus.State") or "").startswith("rollback") and not live[name].get(
            "PreviousSpec"
        ):
            rolled_back.add(name)
    orphans = [] if unit.problem else others
    return Standing(
        unit, sorted(healths, key=lambda it: it.name), changes, frozenset(drifted), frozenset(rolled_back), orphans
    )


def _has_room(swarm: Swarm, wanted: ServiceSpec, live: Json) -> bool:
    tasks = [task for found in swarm.tasks.values() for task in found if task["DesiredState"] == "running"]
    return overlap.has_room(wanted, live, swarm.nodes, tasks, {})


def _as_last_sent(unit: Unit, wanted: ServiceSpec, live: Json) -> tuple[ServiceSpec, bool]:
    """A run chooses a model's order and, under `resolveImage: always`, an image's digest."""
    record = record_in(live["Spec"])
    if record.image.startswith(f"{wanted.image}@"):
        followed = wanted.model_copy(update={"image": record.image})
        wanted = followed if unit.follows_tags else wanted
    choices = overlap.in_both_orders(wanted) if unit.kind == "Inference" else [wanted]
    return next(((spec, True) for spec in choices if digest_of(spec) == record.digest), (wanted, False))


def _change(unit: Unit, name: str, running: ServiceSpec, wanted: ServiceSpec, live: Json) -> Change:
    before, after = running.form(), wanted.form()
    if unit.kind == "Inference" and record_in(live["Spec"]).digest != digest_of(wanted):
        after["update"] = before.get("update")  # the run will choose the order
    declared = unit.release.services[name].secret_parts if unit.release else frozenset()
    secret = declared | record_in(live["Spec"]).secret_parts(before)
    masked = [wrap_parts(form, secret, lambda _: SECRET) for form in (before, after)]
    fields = list(differences(masked[0], masked[1], [it.path for it in differences(before, after)]))
    return Change("service", name, "update", fields, cost_of(running, wanted))

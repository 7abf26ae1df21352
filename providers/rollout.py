"""Reading a service and its tasks as healthy, failed or still on the way."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from modelyard.plain import Json, dig
from modelyard.providers.record import record_in
from modelyard.providers.spec import ServiceSpec, from_engine
from modelyard.units import SECOND

_ENDED = ("complete", "failed", "rejected")  # by itself
_ON_A_NODE = ("assigned", "accepted", "preparing", "ready", "starting", "running")
_UNFINISHED = ("updating", "rollback_started")
_DEFAULT_MONITOR = 5 * SECOND
_TO_REACT = timedelta(seconds=5)
_WORDS = {"preparing": "pulling the image", "starting": "waiting for its health check", "running": "watching it"}


@dataclass(frozen=True)
class Verdict:
    """`held` needs a write to go on, and `stuck` becomes a failure if it lasts. `task` explains the verdict."""

    state: Literal["healthy", "progressing", "held", "stuck", "failed"]
    reason: str = ""
    task: Json | None = None


def was_rolled_back(service: Json, tasks: list[Json], tried: str) -> bool:
    """By Swarm, which forgets the spec that it rolls back. A rollback by hand keeps it, and is ordinary drift.

    Any later edit clears UpdateStatus, and then the task that failed is the only witness.
    """
    if tried in (record_in(service.get(which) or {}).digest for which in ("Spec", "PreviousSpec")):
        return False
    says_so = (dig(service, "UpdateStatus.State") or "").startswith("rollback") and not service.get("PreviousSpec")
    return says_so or rolled_back_task(service, tasks) is not None


def awaits_its_rollback(service: Json, crashed: Json, now: datetime) -> bool:
    """Swarm notes a crash first, and rolls back a moment later."""
    policy, state = dig(service, "Spec.UpdateConfig.FailureAction"), dig(service, "UpdateStatus.State")
    return (policy, state) == ("rollback", "updating") and now - _changed_at(crashed) < _TO_REACT


def rolled_back_task(service: Json, tasks: list[Json]) -> Json | None:
    return _last_failure([task for task in tasks if not is_current(task, service)])


def is_stopping(task: Json) -> bool:
    return task["DesiredState"] in ("shutdown", "remove") and task["Status"]["State"] in _ON_A_NODE


def as_lost(task: Json) -> Json:
    return task | {"Status": task["Status"] | {"State": "orphaned", "LostWhile": task["Status"]["State"]}}


def is_unproven(service: Json, tasks: list[Json]) -> bool:
    """An update that is held will never end, so there a new task that runs is proof enough."""
    runs = any(task["Status"]["State"] == "running" and is_current(task, service) for task in tasks)
    return dig(service, "UpdateStatus.State") in _UNFINISHED and not (runs and _is_held(service, tasks))


def _is_held(service: Json, tasks: list[Json]) -> bool:
    """Swarm's update waits for each of its tasks to start, even for one that was lost and has been replaced."""
    status = service.get("UpdateStatus") or {}
    return status.get("State") in _UNFINISHED and any(
        _created_at(task) >= datetime.fromisoformat(status["StartedAt"])
        for task in tasks
        if task["Status"].get("LostWhile", "running") != "running"
    )


def _last_failure(tasks: list[Json]) -> Json | None:
    ended = [task for task in tasks if task["Status"]["State"] in _ENDED]
    return max(ended, key=_changed_at, default=None)


def task_error(task: Json) -> str:
    return str(task["Status"].get("Err") or "the task exited with 0")


def is_current(task: Json, service: Json) -> bool:
    if "JobStatus" in service:
        return bool(dig(task, "JobIteration.Index") == dig(service, "JobStatus.JobIteration.Index"))
    # Swarm keeps a task through a change of placement that its node still meets.
    keys = ("ContainerSpec", "Resources", "RestartPolicy", "Networks", "LogDriver", "ForceUpdate")
    return all(task["Spec"].get(key) == service["Spec"]["TaskTemplate"].get(key) for key in keys)


def judge(service: Json, tasks: list[Json], *, since: datetime, now: datetime, attempts: int) -> Verdict:
    """Only failures after `since` count towards `attempts`: older ones are history."""
    spec, update_state = from_engine(service["Spec"]), dig(service, "UpdateStatus.State")
    current = sorted((task for task in tasks if is_current(task, service)), key=_created_at)
    slots = _newest_in_each_slot(current, spec)
    wanted = len(slots) if spec.is_global else spec.replicas
    if spec.is_global and not slots and not _is_held(service, tasks):
        return Verdict("stuck", "no node meets its placement, so it has no task. Check the constraints and the nodes")

    monitor = timedelta(seconds=((spec.update and spec.update.monitor) or _DEFAULT_MONITOR) / SECOND)
    unready = [task for task in slots if not _is_up(task, spec, now - monitor)]
    done = len(slots) - len(unready)
    is_any_stopping = any(map(is_stopping, tasks))
    if not unready and not is_any_stopping and (halt := _halt(service, tasks)):
        return halt
    if done >= wanted:
        if is_any_stopping:
            return Verdict("progressing", "stopping the old task")
        if update_state in _UNFINISHED:
            return Verdict("progressing", f"{done}/{wanted} running, Swarm is finishing the update")
        return Verdict("healthy")
    if failure := _failure(spec, update_state, current, unready, since, attempts):
        return failure
    if unready and unready[0]["DesiredState"] == "ready" and is_any_stopping:
        return Verdict("progressing", "waiting for the old task to finish its work and stop")
    return _progress(unready, f"{done}/{wanted} {'complete' if spec.is_job else 'ready'}")


def _halt(service: Json, tasks: list[Json]) -> Verdict | None:
    """Why an update whose tasks all run goes no further."""
    if _is_held(service, tasks):
        return Verdict("held", "Swarm's update waits for a node that is down. Bring that back, or deploy again")
    is_behind = any(task["DesiredState"] == "running" and not is_current(task, service) for task in tasks)
    if is_behind and dig(service, "UpdateStatus.State") == "paused":
        fix = f"To go on, run `docker service update {service['Spec']['Name']}`"
        return Verdict(
            "failed", f"Swarm paused the update part of the way, as a task failed. {fix}", _last_failure(tasks)
        )
    return None


def _newest_in_each_slot(tasks: list[Json], spec: ServiceSpec) -> list[Json]:
    """Leaves out tasks that were told to stop, by a scale-down or a drain."""
    newest = {task.get("NodeID") if spec.is_global else task.get("Slot", 0): task for task in tasks}
    return [
        task
        for task in newest.values()
        if task["DesiredState"] != "remove" and task["Status"]["State"] not in ("shutdown", "orphaned")
        if not is_stopping(task)
    ]


def _is_up(task: Json, spec: ServiceSpec, settled_before: datetime) -> bool:
    if task["Status"]["State"] == "complete":
        return spec.is_job or _restart_condition(spec) != "any"
    return not spec.is_job and task["Status"]["State"] == "running" and _changed_at(task) <= settled_before


def _failure(
    spec: ServiceSpec,
    update_state: str | None,
    current: list[Json],
    unready: list[Json],
    since: datetime,
    attempts: int,
) -> Verdict | None:
    ended = [task for task in current if task["Status"]["State"] in _ENDED]
    crashes = [task for task in ended if _changed_at(task) >= since and not _is_up(task, spec, since)]
    if update_state == "paused" and any(task["Status"]["State"] != "running" for task in unready):
        return Verdict("failed", "Swarm paused the update", _last_failure(current))
    if crashes and len(crashes) >= attempts * max(len(unready), 1):
        return Verdict("failed", "its task keeps failing" if len(crashes) > 1 else "its task failed", crashes[-1])
    for task in unready:
        if task in ended and (task["DesiredState"] == "shutdown" or _restart_condition(spec) == "none"):
            return Verdict("failed", "its task failed, and Swarm will not start another", task)
    return None


def _progress(unready: list[Json], count: str) -> Verdict:
    for task in unready:
        if task["Status"]["State"] == "pending" and task["Status"].get("Err"):
            return Verdict("stuck", "its task cannot be placed", task)
    if not unready:
        return Verdict("progressing", count)
    state = unready[0]["Status"]["State"]
    words = (
        "running"
        if state in ("starting", "running") and "JobIteration" in unready[0]
        else _WORDS.get(state, "starting a task")
    )
    return Verdict("progressing", f"{count}, {words}", unready[0])


def _restart_condition(spec: ServiceSpec) -> str:
    return spec.restart.condition if spec.restart else "any"


def _changed_at(task: Json) -> datetime:
    return datetime.fromisoformat(task["Status"]["Timestamp"])


def _created_at(task: Json) -> datetime:
    return datetime.fromisoformat(task["CreatedAt"])

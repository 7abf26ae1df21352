"""`status` and `logs`. They ask the target itself, so they work with no state or secret, and during a run."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

from modelyard.errors import ModelyardError, suggest
from modelyard.plan.names import Names
from modelyard.plan.stack import offline
from modelyard.project import StackFile
from modelyard.providers import logs, rollout
from modelyard.providers.base import NAMESPACE, OWNER, labels_of
from modelyard.providers.engine import Engine, Json, connect
from modelyard.providers.swarm import owner_name
from modelyard.providers.waiting import without_lost
from modelyard.providers.wire import dig

_RECENTLY = timedelta(minutes=5)


@dataclass(frozen=True)
class Health:
    name: str
    state: str  # healthy, progressing, failed, missing or unknown
    detail: str = ""


def _services(file: StackFile) -> tuple[Engine, dict[str, Json]]:
    engine = connect(file.stack.swarm.host, file.stack.swarm.context)
    ours = engine.get("/services", label=f"{OWNER}={owner_name(file.project_name(), file.name)}")
    return engine, {service["Spec"]["Name"]: service for service in ours}


def status(file: StackFile) -> list[Health]:
    (engine, live), plan = _services(file), offline(file)
    tasks = defaultdict(list)
    for task in without_lost(engine, engine.get("/tasks")):
        tasks[task.get("ServiceID")].append(task)
    found = [health_of(engine, name, service, tasks[service["ID"]]) for name, service in live.items()]
    found += [Health(name, "missing") for release in plan.releases for name in release.services if name not in live]
    found += [Health(name, "unknown", "it cannot be rendered; see `modelyard validate`") for name in plan.problems]
    return sorted(found, key=lambda health: health.name)


def health_of(engine: Engine, name: str, service: Json, tasks: list[Json]) -> Health:
    now = engine.now()
    verdict = rollout.judge(service, tasks, since=now - _RECENTLY, now=now, attempts=3)
    details = [verdict.reason, dig(verdict.task, "Status.Err")]
    if (dig(service, "UpdateStatus.State") or "").startswith("rollback"):
        details.append("its last update was rolled back")
    return Health(name, "failed" if verdict.state == "stuck" else verdict.state, "; ".join(filter(None, details)))


def show_logs(file: StackFile, name: str, tail: int, follow: bool, show: Callable[[str, str], None]) -> None:
    """`name` is a model, an application, `edge`, or a service's name in Swarm."""
    (engine, live), names = _services(file), Names(file.name)
    aliases = {
        **{service: service for service in live},
        "edge": names.edge,
        "models": names.models,
        "control": names.control,
        **{model: names.model(model) for model in file.stack.models},
        **{app.name: app.release for app in file.stack.applications},
    }
    if name not in aliases:
        raise ModelyardError(f"There is no model, application or service '{name}'. {suggest(name, aliases)}")
    chosen = [key for key, service in live.items() if aliases[name] in (key, labels_of(service).get(NAMESPACE))]
    if not chosen:
        raise ModelyardError(f"{name} is not deployed. Run `modelyard apply`.")

    def copy(key: str) -> None:
        has_terminal = bool(dig(live[key], "Spec.TaskTemplate.ContainerSpec.TTY"))
        options = {"tail": tail, "follow": int(follow), "timeout": None if follow else 30}
        for line in logs.lines(engine, f"/services/{live[key]['ID']}", has_terminal=has_terminal, **options):
            show(key, line)

    with ThreadPoolExecutor(len(chosen) if follow else 1) as pool:
        list(pool.map(copy, sorted(chosen)))

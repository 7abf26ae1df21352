"""`status` and `logs`. They ask the target itself, so they work with no state or secret, and during a run."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from modelyard import targets
from modelyard.errors import ModelyardError, suggest
from modelyard.project import StackFile
from modelyard.targets.base import Health


def status(file: StackFile) -> list[Health]:
    target = targets.of(file)
    plan = target.build(file.stand_ins(), "no key", None)
    running = target.look(plan.releases).running
    found = [service.health for service in running.values()]
    found += [Health(name, "missing") for release in plan.releases for name in release.services if name not in running]
    found += [Health(name, "unknown", "it cannot be rendered; see `modelyard validate`") for name in plan.problems]
    return sorted(found, key=lambda health: health.name)


def show_logs(file: StackFile, name: str, tail: int, follow: bool, show: Callable[[str, str], None]) -> None:
    """`name` is a model, an application, `edge`, or a service as `status` names it."""
    look, names = targets.of(file).look(), file.names
    aliases = {
        **{service: service for service in look.running},
        "edge": names.edge,
        "models": names.models,
        "control": names.control,
        **{model: names.model(model) for model in file.stack.models},
        **{app.name: app.release for app in file.stack.applications},
    }
    if name not in aliases:
        raise ModelyardError(f"There is no model, application or service '{name}'. {suggest(name, aliases)}")
    if not (chosen := [key for key, service in look.running.items() if aliases[name] in (key, service.release)]):
        raise ModelyardError(f"{name} is not deployed. Run `modelyard apply`.")

    def copy(key: str) -> None:
        for line in look.log_lines(key, tail, math.inf if follow else None):
            show(key, line)

    with ThreadPoolExecutor(len(chosen) if follow else 1) as pool:
        list(pool.map(copy, sorted(chosen)))

"""The guard on a stack whose Pulumi state has moved to its control plane. Any other copy of that state is stale."""

import functools

from modelyard.errors import ModelyardError
from modelyard.providers import scope
from modelyard.providers.engine import Engine
from modelyard.providers.rules import OWNER

STATE_LABEL = "pulumi.backend"
OWN_STATE = "file:///data/state"


def is_exempt() -> bool:
    """Says whether this run is the control plane's own, or one that the user has told to take over."""
    return scope.current() is not None or scope.is_switched_on("MODELYARD_TAKE_OVER")


def refusal(server: str) -> ModelyardError:
    return ModelyardError(
        f"The stack's state is now with its control plane, {server}. Push to Git, or run `modelyard sync`. "
        "To change the stack from here all the same, set MODELYARD_TAKE_OVER=1, "
        "as in `MODELYARD_TAKE_OVER=1 pulumi up`."
    )


def check(engine: Engine, owner: str) -> None:
    """Refuses the run if the Swarm has the stack's control plane, whether or not that is running at the moment."""
    if is_exempt():
        return
    servers = engine.get("/services", label=[f"{OWNER}={owner}", f"{STATE_LABEL}={OWN_STATE}"])
    if servers:
        raise refusal(servers[0]["Spec"]["Name"])


@functools.cache
def check_once(engine: Engine, owner: str) -> None:
    """Checks only before a run's first write, so that the run that creates the control plane can finish."""
    check(engine, owner)

"""What a run that was killed has made, and state has never heard of. The roster finds such services."""

from collections.abc import Callable, Collection
from contextlib import suppress

from modelyard.providers import content, network
from modelyard.providers.base import NAMESPACE, OWNER, labels_of
from modelyard.providers.engine import Engine, Json, Refusal


def remove(engine: Engine, owner: str, declared: Collection[str], is_tidied: Callable[[str], bool]) -> None:
    """The networks, secrets and configs that nothing declares or uses, in the Swarm stacks that are to be tidied."""

    def undeclared(kind: str) -> list[Json]:
        return [
            item
            for item in engine.get(f"/{kind}", label=f"{OWNER}={owner}")
            if item.get("Spec", item)["Name"] not in declared
            if (stack := labels_of(item).get(NAMESPACE)) and is_tidied(stack)
        ]

    content.remove_unused(engine, [(kind, item) for kind in content.REFERENCES for item in undeclared(kind)])
    for item in undeclared("networks"):
        with suppress(Refusal):  # something uses it
            network.NetworkProvider().remove(engine, {"name": item["Name"], "swarm": {"owner": owner}})

"""Standing in for the resources that a run of the control plane leaves as they are.

Pulumi keeps the state of a resource that is declared and not targeted, whatever it is declared with. One that is
not declared at all would fail the run if it depended on anything that is targeted.
"""

from collections.abc import Sequence
from typing import Any

import pulumi


class Placeholders:
    def __init__(self) -> None:
        """Make it before any other resource."""
        self._declared: dict[str, pulumi.Resource] = {}
        pulumi.runtime.register_stack_transformation(self._note)

    def _note(self, declared: pulumi.ResourceTransformationArgs) -> None:
        self._declared[f"{declared.type_}::{declared.name}"] = declared.resource

    def _find(self, urn: str) -> pulumi.Resource | None:
        *_, types, name = urn.split("::")
        return self._declared.get(f"{types.rpartition('$')[2]}::{name}")

    def declare(self, kept: Sequence[dict[str, Any]], provider: pulumi.ProviderResource | None = None) -> None:
        """`kept` are as in Pulumi's state, where each comes after what it depends on."""
        for state in kept:
            if not self._find(state["urn"]):
                before = [found for urn in state["dependencies"] if (found := self._find(urn))]
                opts = pulumi.ResourceOptions(
                    self._find(state["parent"]), before, provider=provider if state["custom"] else None
                )
                kind = pulumi.CustomResource if state["custom"] else pulumi.ComponentResource
                kind(state["type"], state["urn"].rpartition("::")[2], {}, opts)

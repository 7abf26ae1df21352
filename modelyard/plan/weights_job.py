"""The job that fetches or checks a model's weights on its node."""

from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from modelyard import node
from modelyard.node.weights import Order
from modelyard.plan.names import Names
from modelyard.plan.resolve import Resolved
from modelyard.providers.spec import ServiceSpec
from modelyard.release import Content
from modelyard.stackfile.edge import EdgeImages
from modelyard.stackfile.schema import Hub, Stack
from modelyard.stackfile.secrets import Secrets
from modelyard.stackfile.values import SecretRef

_WEIGHTS = PurePosixPath("/weights")


def python_image(stack: Stack) -> str:
    return stack.site.hub.image or (stack.edge.images if stack.edge else EdgeImages()).gate


def _references(hub: Hub) -> dict[str, SecretRef]:
    return {name: value for name, value in [("token", hub.token), ("authority", hub.ca_certificate)] if value}


def secrets(names: Names, hub: Hub, values: Secrets) -> dict[str, Content]:
    """Only the job gets them. No engine does."""
    return {
        names.hub_secret(name): Content(name, "site.hub", values.text(reference).encode(), {"template_driver": None})
        for name, reference in _references(hub).items()
    }


def spec(names: Names, stack: Stack, resolved: Resolved) -> ServiceSpec | None:
    if not resolved.folder:
        return None
    site, source = stack.site, resolved.origin and resolved.origin.source
    on_host = str(PurePosixPath(str(site.weights), resolved.folder))
    extras = {name: extra.model_dump() for name, extra in source.extras.items()} if source else {}
    order = Order(str(_WEIGHTS), on_host, _opened_first(resolved), extras)
    mount: dict[str, Any] = {"source": on_host, "readOnly": True}
    given = {}
    if source and resolved.is_fetched:
        hub = {"endpoint": site.hub.endpoint.rstrip("/"), "proxy": site.hub.proxy}
        revision = {"repository": source.repository, "revision": source.revision, "files": resolved.model.files}
        order = replace(order, folder=str(_WEIGHTS / resolved.folder), **hub, **revision)  # type: ignore[arg-type]
        mount = {"source": site.weights}
        given = {name: {"name": names.hub_secret(name)} for name in _references(site.hub)}
    return ServiceSpec.model_validate(
        {
            "image": python_image(stack),
            "command": node.command("weights", vars(order)),
            "mounts": {str(_WEIGHTS): mount, order.stamps: {"type": "volume", "source": names.stamps_volume}},
            "secrets": given,
            "user": "0",
        }
    )


def _opened_first(resolved: Resolved) -> list[str]:
    if resolved.engine.name == "llama.cpp":
        return [PurePosixPath(str(resolved.model.weights)).name]
    is_other_format = resolved.engine.name == "custom" or "config-format" in resolved.model.flags
    return [] if is_other_format else ["config.json"]

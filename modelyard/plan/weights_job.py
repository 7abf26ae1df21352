"""The job that fetches or checks a model's weights on its node."""

from pathlib import PurePosixPath

from modelyard import node
from modelyard.node.weights import Order
from modelyard.plan.resolve import Resolved
from modelyard.providers.base import NAMESPACE
from modelyard.providers.spec import ServiceSpec
from modelyard.release import Content
from modelyard.stackfile.edge import EdgeImages
from modelyard.stackfile.names import Names
from modelyard.stackfile.schema import Stack
from modelyard.stackfile.secrets import Secrets
from modelyard.stackfile.site import Hub, Site
from modelyard.stackfile.values import SecretRef

WEIGHTS = PurePosixPath("/weights")


def python_image(stack: Stack) -> str:
    return stack.site.hub.image or (stack.edge.images if stack.edge else EdgeImages()).gate


def hub_secrets(hub: Hub) -> dict[str, SecretRef]:
    return {name: value for name, value in [("token", hub.token), ("authority", hub.ca_certificate)] if value}


def secrets(names: Names, hub: Hub, values: Secrets) -> dict[str, Content]:
    """Only the job gets them. No engine does."""
    options = {"template_driver": None, "labels": {NAMESPACE: names.models}}
    return {
        names.hub_secret(name): Content(name, "site.hub", values.text(reference).encode(), options)
        for name, reference in hub_secrets(hub).items()
    }


def order_for(site: Site, resolved: Resolved, folder: PurePosixPath) -> Order:
    """A fetch has all of the site's weights at WEIGHTS. A check has only the model's folder there."""
    source, name = resolved.origin and resolved.origin.source, str(PurePosixPath(site.weights or "", folder))
    extras = {name: extra.model_dump() for name, extra in source.extras.items()} if source else {}
    if not source or not resolved.is_fetched:
        return Order(str(WEIGHTS), name, _opened_first(resolved), extras)
    hub = site.hub.endpoint.rstrip("/"), site.hub.proxy
    return Order(
        str(WEIGHTS / folder), name, resolved.model.files, extras, source.repository, source.revision or "", *hub
    )


def spec(names: Names, stack: Stack, resolved: Resolved) -> ServiceSpec | None:
    if not resolved.folder:
        return None
    order = order_for(site := stack.site, resolved, resolved.folder)
    mount = {"source": site.weights} if order.repository else {"source": order.name, "readOnly": True}
    given = {name: {"name": names.hub_secret(name)} for name in hub_secrets(site.hub) if order.repository}
    return ServiceSpec.model_validate(
        {
            "image": python_image(stack),
            "command": node.command("weights", vars(order)),
            "mounts": {str(WEIGHTS): mount, order.stamps: {"type": "volume", "source": names.stamps_volume}},
            "secrets": given,
            "user": "0",
        }
    )


def _opened_first(resolved: Resolved) -> list[str]:
    if resolved.engine.name == "llama.cpp":
        return [PurePosixPath(str(resolved.model.weights)).name]
    is_other_format = resolved.engine.name == "custom" or "config-format" in resolved.model.flags
    return [] if is_other_format else ["config.json"]

"""The release that runs a stack's models."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from modelyard.engines import flags
from modelyard.plan import weights_job
from modelyard.plan.names import Names
from modelyard.plan.resolve import MODELS, Resolved
from modelyard.providers import rules
from modelyard.providers.drain import Drain
from modelyard.release import Release
from modelyard.stackfile.models import Model
from modelyard.stackfile.schema import Site, Stack
from modelyard.stackfile.secrets import Secrets
from modelyard.stackfile.values import slug
from modelyard.templating.chart import built_in
from modelyard.units import format_duration, parse_duration
from modelyard.validation import Mistake

ENTRY_LABEL, REQUEST_LABEL, HASH_LABEL = "catalog.entry", "catalog.request", "catalog.hash"
_DRAIN = parse_duration("10m")


def release(names: Names, stack: Stack, models: Sequence[Resolved], secrets: Secrets) -> Release:
    for resolved in models:
        try:
            rules.check_name(names.model(resolved.name))
        except Mistake as mistake:
            raise Mistake(["models", resolved.name], str(mistake)) from None
    values = {slug(resolved.name): _values(resolved, stack.site, secrets) for resolved in models}
    rendered = built_in("inference", names.models, {"gpuKind": stack.site.gpu.kind, "models": values})
    for resolved in models:
        model = resolved.model
        rendered = rendered.changing(
            names.model(resolved.name),
            secret_parts=frozenset(f"env.{key}" for key, value in model.env.items() if not isinstance(value, str)),
            timeout=format_duration(model.timeout),
            attempts=1,  # a second try could take as long as the first
            protect=model.protect,
            drain=_drain(model),
            weights_job=weights_job.spec(names, stack, resolved),
        )
    # So that not even a new hashKey restarts a model.
    configs = {name: replace(item, options=item.options | {"public": True}) for name, item in rendered.configs.items()}
    return replace(rendered, configs=configs, secrets=weights_job.secrets(names, stack.site.hub, secrets))


def _values(resolved: Resolved, site: Site, secrets: Secrets) -> dict[str, Any]:
    model, folder = resolved.model, resolved.folder
    mount = folder and {"source": str(PurePosixPath(str(site.weights), folder)), "target": str(MODELS / folder)}
    return model.model_dump(include={"image", "command", "gpus", "memory", "placement", "cache", "egress"}) | {
        "args": _arguments(resolved),
        "env": {key: value if isinstance(value, str) else secrets.text(value) for key, value in model.env.items()},
        "weights": mount,
        "healthcheck": _healthcheck(model, site),
        "labels": _labels(resolved, site),
    }


def _arguments(resolved: Resolved) -> list[str]:
    """The flags are sorted, so that moving a line of the stack file restarts nothing."""
    model, weights = resolved.model, str(MODELS / (resolved.model.weights or ""))
    leading = resolved.engine.leading_arguments(weights, model.served_name or resolved.name, model.port)
    return [*leading, *flags.arguments(dict(sorted(model.flags.items()))), *model.args]


def _labels(resolved: Resolved, site: Site) -> dict[str, str]:
    labels = {"gpu.product": site.gpu.product} if resolved.model.gpus and site.gpu.product else {}
    if (origin := resolved.origin) and origin.hash:
        labels |= {ENTRY_LABEL: f"{resolved.model.model} ({origin.variant})", HASH_LABEL: origin.hash}
        labels[REQUEST_LABEL] = str(origin.request)
    return labels


def _healthcheck(model: Model, site: Site) -> list[str]:
    if isinstance(model.health, list):
        return ["CMD", *model.health]
    gpu_variable = [rules.resource_variable(site.gpu.kind)] if model.gpus else []
    return ["CMD", "sh", "/modelyard/health.sh", str(model.port), model.health, *gpu_variable]


def _drain(model: Model) -> Drain | None:
    """Draining needs `sh`, which an image that is checked by a command of its own may lack."""
    timeout = model.drain if model.drain is not None else 0 if isinstance(model.health, list) else _DRAIN
    return Drain(port=model.port, timeout=format_duration(timeout)) if timeout else None

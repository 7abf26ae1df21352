"""One commit of the project, worked out into the services that should run."""

import hmac
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from modelyard import project
from modelyard.control.settings import Settings
from modelyard.errors import ModelyardError
from modelyard.plan import logins
from modelyard.plan.names import Names
from modelyard.plan.stack import Plan, build
from modelyard.project import StackFile
from modelyard.providers import rules
from modelyard.providers.content import name_of_content
from modelyard.providers.secrecy import secret_texts
from modelyard.providers.spec import ServiceSpec
from modelyard.providers.swarm import MISSING_HASH_KEY, owner_name
from modelyard.release import Release
from modelyard.stackfile.secrets import Secrets, references
from modelyard.validation import Mistake


@dataclass(frozen=True)
class Unit:
    """What is synced, paused and pruned as one: an application, the models, the edge or the control plane."""

    name: str
    kind: str  # its component's class
    stack: str  # in Swarm
    release: Release | None  # None if it cannot be rendered, or is no longer declared
    is_automated: bool
    prunes: bool
    wave: int | None = None
    ignores_drift: bool = False
    follows_tags: bool = False
    may_overlap: Collection[str] = ()  # of its services
    problem: str | None = None
    specs: Mapping[str, ServiceSpec] = field(default_factory=dict, repr=False)
    fingerprint: str = ""
    commit: str | None = None


@dataclass(frozen=True)
class Desired:
    commit: str
    commits: dict[str, str]  # of the applications that have repositories of their own
    checkout: Path
    file: StackFile
    plan: Plan
    units: dict[str, Unit]
    config: Mapping[str, str] = field(repr=False)
    secret_texts: frozenset[str] = field(repr=False)

    @cached_property
    def certificate(self) -> str | None:
        edge = self.file.stack.edge
        return self.file.secrets(self.config.get).text(edge.tls.certificate) if edge and edge.tls.certificate else None

    @cached_property
    def owner(self) -> str:
        return owner_name(self.file.project_name(), self.file.name)


def load(root: Path, settings: Settings, checkout: Path) -> StackFile:
    """Refuses a project that reaches for the server's own files or variables."""
    for path in [root / "Pulumi.yaml", *root.glob("stacks/*")]:
        if not path.resolve().is_relative_to(checkout.resolve()):
            raise ModelyardError(f"{path.name}: is a link that leads out of the repository. Commit the file itself.")
    if not (root / "Pulumi.yaml").is_file():
        raise ModelyardError("there is no Pulumi.yaml at repository.path. Commit the project, or correct that path.")
    file = project.load(root, settings.stack or project.only_stack(root))
    confine(file, settings.expose_env, checkout)
    for index, app in enumerate(file.stack.applications):
        if Names(file.name).is_reserved(app.name):
            with file.blaming("applications", index):
                raise Mistake(["name"], f"{app.name} is a name of modelyard's own. Choose another")
    return file


def confine(file: StackFile, exposed: Collection[str], checkout: Path) -> None:
    with file.blaming():
        for path, reference in references(file.stack):
            if reference.env and reference.env not in exposed:
                raise Mistake(path, "the control plane does not pass on its own variables. Use {secret: NAME}")
            if reference.file and not (file.root / reference.file).resolve().is_relative_to(checkout.resolve()):
                raise Mistake(path, "the control plane reads no file outside the repository. Use {secret: NAME}")


def work_out(
    file: StackFile, checkout: Path, commit: str, commits: dict[str, str], config: Mapping[str, str], settings: Settings
) -> Desired:
    if not (key := config.get("hashKey")):
        raise ModelyardError(MISSING_HASH_KEY)
    secrets = file.secrets(config.get)
    plan = build(file, secrets, key, commits)
    registries = logins.of_stack(file.stack, secrets)

    def unit(name: str, kind: str, stack: str, release: Release | None, **others: Any) -> Unit:
        specs = {service: _as_sent(release, service, key) for service in release.services} if release else {}
        forms = {service: spec.form() for service, spec in specs.items()}
        covered = release and [forms, release.networks, release.logins, registries, _options(release)]
        fingerprint = hmac.new(key.encode(), json.dumps(covered, sort_keys=True).encode(), "sha256").hexdigest()[:16]
        others["follows_tags"] = file.stack.swarm.resolve_image == "always"
        others["commit"] = release.commit or commit if release else None
        return Unit(name, kind, stack, release, specs=specs, fingerprint=fingerprint, **others)

    own = [("Inference", plan.models), ("Edge", plan.edge), ("ControlPlane", plan.control)]
    policy: dict[str, Any] = {"is_automated": settings.automated, "prunes": settings.prune}
    policy["may_overlap"] = {name for name, it in plan.documents.items() if it.release.model.overlap}
    units = [unit(release.name, kind, release.name, release, **policy) for kind, release in own if release]
    units += [
        unit(
            *(app.name, "Application", app.release, plan.applications.get(app.name)),
            is_automated=app.sync_policy.automated,
            prunes=app.sync_policy.prune or app.sync_policy.prune_resources,
            wave=app.wave,
            ignores_drift=app.drift_detection == "manifest",
            problem=plan.problems.get(app.name),
        )
        for app in file.stack.applications
    ]
    return Desired(
        commit,
        commits,
        checkout,
        file,
        plan,
        {it.name: it for it in units},
        config,
        _secret_texts(plan, secrets, config),
    )


def _as_sent(release: Release, service: str, key: str) -> ServiceSpec:
    form = release.services[service].spec.form()
    for kind in ("secrets", "configs"):
        for file in form.get(kind, {}).values():
            if (item := getattr(release, kind).get(file["name"])) and not item.options.get("driver"):
                own_key = "public" if item.options.get("public") else key
                file["name"] = name_of_content(file["name"], item.data, item.options.get("template_driver"), own_key)
    return rules.with_safe_defaults(ServiceSpec.model_validate(form))


def _options(release: Release) -> list[object]:
    return [(it.timeout, it.protect, repr(it.drain), sorted(it.secret_parts)) for it in release.services.values()]


def _secret_texts(plan: Plan, secrets: Secrets, config: Mapping[str, str]) -> frozenset[str]:
    files = [item.data or b"" for release in plan.applications.values() for item in release.secrets.values()]
    services = [service for release in plan.releases for service in release.services.values()]
    parts = [text for it in services if it.secret_parts for text in secret_texts(it.spec.form(), it.secret_parts)]
    return frozenset(
        [
            *(data.decode("utf-8-sig", "replace") for data in [*secrets.values.values(), *files]),
            *config.values(),
            *parts,
        ]
    )

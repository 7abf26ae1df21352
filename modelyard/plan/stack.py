"""The plan of a whole stack."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from modelyard.catalog.repository import hub_of
from modelyard.checkout import fetch
from modelyard.errors import ModelyardError
from modelyard.plan import allow, application, control_plane, edge, inference, logins, route_labels, sizing
from modelyard.plan.document import Document
from modelyard.plan.names import Names
from modelyard.plan.resolve import Resolved, resolve
from modelyard.project import StackFile
from modelyard.release import Release
from modelyard.stackfile.applications import Application
from modelyard.stackfile.secrets import Secrets
from modelyard.validation import Mistake


@dataclass(frozen=True)
class Plan:
    models: Release
    edge: Release | None
    applications: dict[str, Release]  # by the application's name
    problems: dict[str, str]  # why each of the others is left as it is
    documents: dict[str, Document]  # by the model's service
    control: Release | None = None
    kept: Mapping[str, str] = field(default_factory=dict)  # live services that this run leaves alone, and their stacks

    @property
    def releases(self) -> list[Release]:
        return [self.models, *filter(None, [self.edge, self.control]), *self.applications.values()]

    @property
    def notes(self) -> list[str]:
        return [note for release in self.releases for note in release.notes]

    def without(self, application: str, problem: str) -> "Plan":
        others = {name: release for name, release in self.applications.items() if name != application}
        message = f"Application {application}:" + "".join(f"\n  {line}" for line in problem.splitlines())
        return replace(self, applications=others, problems=self.problems | {application: message})


def build(file: StackFile, secrets: Secrets, hash_key: str, commits: Mapping[str, str] | None = None) -> Plan:
    """A mistake in the stack file's own sections is raised. One in an application stops only that application.

    `commits` pins the applications that have repositories of their own.
    """
    stack, names = file.stack, Names(file.name)
    resolved = [resolve_model(file, name) for name in stack.models]
    notes = tuple(note for model in resolved for note in check_model(file, model, secrets))
    with file.blaming():
        models = replace(inference.release(names, stack, resolved, secrets), notes=notes)
        front = edge.release(names, stack, stack.edge, secrets, hash_key) if stack.edge else None
        control = control_plane.release(names, stack.control_plane, secrets) if stack.control_plane else None

    indexes = range(len(stack.applications))
    documents = {names.model(model.name): Document(release=model, site=stack.site) for model in resolved}
    plan = _for_each(
        Plan(models, front, {}, {}, documents, control),
        file,
        indexes,
        lambda index: _render(file, index, secrets, commits),
    )
    rendered = {
        index: plan.applications[app.name]
        for index, app in enumerate(stack.applications)
        if app.name in plan.applications
    }
    claimed = Counter(claim for release in rendered.values() for claim in _claims(release))
    return _for_each(plan, file, rendered, lambda index: _admit(file, index, rendered[index], claimed))


def resolve_model(file: StackFile, name: str) -> Resolved:
    with file.blaming("models", name):
        return resolve(name, file.entry(name), file.stack.site, file.root)


def check_model(file: StackFile, model: Resolved, secrets: Secrets) -> list[str]:
    """Refuses a model that cannot fit. Returns what its user should know."""
    site = file.stack.site
    with file.blaming("models", model.name):
        verdict = sizing.verdict_on(model, site.gpu, hub_of(site.hub, secrets), file.root)
        sizing.require_fit(verdict)
    is_news = verdict.fits is None and model.model.fit != "off" and model.model.gpus
    notes = [*(model.origin.notes if model.origin else []), *([verdict.reason] if is_news else [])]
    return [f"Model {model.name}: {note}." for note in notes]


def _for_each(plan: Plan, file: StackFile, indexes: Iterable[int], step: Callable[[int], Release]) -> Plan:
    for index in indexes:
        name = file.stack.applications[index].name
        try:
            plan = replace(plan, applications=plan.applications | {name: step(index)})
        except ModelyardError as error:
            plan = plan.without(name, str(error))
    return plan


def offline(file: StackFile) -> Plan:
    """With stand-ins for the secrets."""
    return build(file, file.stand_ins(), "no key")


def _render(file: StackFile, index: int, secrets: Secrets, commits: Mapping[str, str] | None) -> Release:
    app = file.stack.applications[index]
    if missing := [problem for path, problem in secrets.missing.items() if path[:2] == ("applications", index)]:
        raise ModelyardError("\n".join(missing))
    with file.blaming("applications", index):
        if Names(file.name).is_reserved(app.release):
            raise Mistake(["name"], f"{app.release} is a name of modelyard's own. Choose another")
        if "." in app.release:
            raise Mistake(["name"], "Swarm allows no dot in a stack's name. Remove it, or set source.chart.release")
        own_logins = logins.of_application(app, secrets)
    url, revision = app.source.repo_url, app.source.revision
    if url and commits is not None and not (revision := commits.get(app.name)):
        raise ModelyardError(f"{url} has not been fetched yet.")
    files = fetch(url, revision) if url and revision else file.files()
    return replace(application.release(app, file.tree.find(["applications", index]), files, secrets), logins=own_logins)


def _admit(file: StackFile, index: int, release: Release, claimed: Counter[str]) -> Release:
    stack, names = file.stack, Names(file.name)
    app = stack.applications[index]
    network = names.edge_network(stack.edge) if stack.edge else None
    around = allow.Neighbours(names, [other.release for other in stack.applications], network)
    shared = {claim for claim in _claims(release) if claimed[claim] > 1}
    with file.blaming("applications", index):
        joined = application.joining_the_edge(app, release, network) if network else release

    hosts = {*_hosts_in(file, but=app), *shared}
    needs = [
        *allow.needs_of(release, around),
        *allow.impersonations(joined, around),
        *route_labels.clashes(release, hosts),
        *route_labels.overreach(release, names, is_discovered=bool(stack.edge and stack.edge.discovery)),
        *(allow.Need(release.name, f"declares the {claim} a second time") for claim in sorted(shared) if " " in claim),
    ]
    if network in release.networks:
        needs.append(allow.Need(release.name, f"declares the edge's network {network} without `external: true`"))
    place = file.tree.find(["applications", index]).place
    if refusals := allow.refusals(needs, app.allow, f"the application at {place}"):
        raise ModelyardError("\n".join(refusals))
    return joined


def _claims(release: Release) -> Iterator[str]:
    """What only one application can have."""
    yield from route_labels.claims(release.specs_by_place)
    for kind in ("network", "secret", "config"):
        yield from (f"{kind} {name.lower()}" for name in getattr(release, f"{kind}s"))


def _hosts_in(file: StackFile, but: Application) -> list[str]:
    routed = [app.route.host for app in file.stack.applications if app.route and app is not but]
    own = [section.host for section in (file.stack.edge, file.stack.control_plane) if section and section.host]
    return [host.lower() for host in [*routed, *own]]

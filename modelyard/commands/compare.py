"""`diff --base`: two versions of a project, compared with no target, state or secret."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modelyard import checkout, project
from modelyard.commands.report import Change, Diff
from modelyard.differences import SECRET, Difference, differences
from modelyard.errors import ModelyardError
from modelyard.plan.stack import offline
from modelyard.process import run
from modelyard.providers.cost import cost_of
from modelyard.providers.secrecy import wrap_parts
from modelyard.providers.spec import ServiceSpec
from modelyard.release import Content, Release, Workload, readable
from modelyard.stackfile.applications import Allow, Application
from modelyard.stackfile.control_plane import ControlPlane
from modelyard.stackfile.schema import Stack
from modelyard.stackfile.secrets import references
from modelyard.validation import dotted

_COST_UNKNOWN = "is missing or refused at the base. It shows as new, but may be running, so the cost is unknown."
_NOTHING = Release("", {}, {}, {}, {})


def against(root: Path, name: str, base: str) -> Diff:
    """What Git ignores has no history, so it is left out on both sides or, for env files, put on both."""
    try:
        repository, _, inside = run("git", "rev-parse", "--absolute-git-dir", "--show-prefix", cwd=root).partition("\n")
    except ModelyardError as error:
        raise ModelyardError(f"--base: needs git, and the project in a Git repository. {error}") from None
    if not (commit := checkout.commit_of(Path(repository), base)):
        raise ModelyardError(f"--base: there is no commit '{base}'. Name a branch, a tag or a commit, and fetch it.")
    with tempfile.TemporaryDirectory() as scratch:
        old, new = Path(scratch, "base"), Path(scratch, "head")
        old.mkdir()
        checkout.export(Path(repository), commit, old)
        _copy(root, new, "--cached", "--others")
        for side in (old / inside.strip(), new):
            _copy(root, side, "--others", "--ignored", "--", "*.env", "*.env.*")
        after = project.load(new, name)
        plan = offline(after)
        if plan.problems:
            raise ModelyardError("\n".join(plan.problems.values()))
        stack_before, releases_before, unknown = _base(old / inside.strip(), name)
    before, now = ({release.name: release for release in releases} for releases in (releases_before, plan.releases))
    changes = [c for key in before | now for c in _changes(before.get(key, _NOTHING), now.get(key, _NOTHING))]
    return Diff(
        sorted(changes, key=lambda change: (change.name, change.kind)), [*_grants(stack_before, after.stack), *unknown]
    )


def _copy(root: Path, target: Path, *selection: str) -> None:
    for name in run("git", "ls-files", "-z", "--exclude-standard", *selection, cwd=root).split("\0"):
        if (root / name).is_file() or (root / name).is_symlink():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / name, target / name, follow_symlinks=False)


def _base(root: Path, name: str) -> tuple[Stack | None, list[Release], list[str]]:
    """A base that is missing or broken must not block the change that mends it. All then shows as new."""
    try:
        file = project.load(root, name)
        plan = offline(file)
    except ModelyardError:
        return None, [], [f"The stack {_COST_UNKNOWN}"]
    return file.stack, plan.releases, [f"Application {application} {_COST_UNKNOWN}" for application in plan.problems]


def _changes(before: Release, after: Release) -> Iterator[Change]:
    for kind in ("network", "secret", "config"):
        old, new = getattr(before, f"{kind}s"), getattr(after, f"{kind}s")
        for name in old | new:
            if name not in old or name not in new:
                yield Change(kind, name, "create" if name in new else "delete")
            elif fields := _content_differences(kind, old[name], new[name]):
                yield Change(kind, name, "update", fields)
    for name in before.services | after.services:
        old_spec, new_spec = _with_contents(before, name), _with_contents(after, name)
        if not old_spec or not new_spec:
            yield Change("service", name, "create" if new_spec else "delete", cost=cost_of(old_spec, new_spec))
        elif old_spec != new_spec:
            fields = _spec_differences(before.services[name], after.services[name])
            yield Change("service", name, "update", fields, cost_of(old_spec, new_spec))


def _content_differences(kind: str, before: Any, after: Any) -> list[Difference]:
    if kind == "network":
        return list(differences(before, after))
    fields = list(differences(before.options, after.options))
    if before.data != after.data:
        old, new = readable(before.data), readable(after.data)
        is_shown = kind == "config" and isinstance(old, str) and isinstance(new, str)
        fields.append(Difference("text", old, new) if is_shown else Difference("content", SECRET, SECRET))
    return fields


def _with_contents(release: Release, name: str) -> ServiceSpec | None:
    """Its files' names stand for their content, as hashed names do."""
    if name not in release.services:
        return None
    form = release.services[name].spec.form()
    for kind in ("secrets", "configs"):
        contents: dict[str, Content] = getattr(release, kind)
        for file in form.get(kind, {}).values():
            if content := contents.get(file["name"]):
                file["name"] += str(hash((content.data, content.options["template_driver"])))
    return ServiceSpec.model_validate(form)


def _spec_differences(before: Workload, after: Workload) -> list[Difference]:
    forms, secret = [before.spec.form(), after.spec.form()], before.secret_parts | after.secret_parts
    old, new = (wrap_parts(form, secret, lambda _: SECRET) for form in forms)
    return list(differences(old, new, [difference.path for difference in differences(forms[0], forms[1])]))


def _grants(before: Stack | None, after: Stack) -> Iterator[str]:
    if not before or (before.swarm.host, before.swarm.context) != (after.swarm.host, after.swarm.context):
        yield f"The target is now {after.swarm.host or after.swarm.context or 'the default Docker host'}."
    earlier = {app.name: app for app in before.applications} if before else {}
    for app in after.applications:
        yield from (f"Application {app.name} {grant}." for grant in _application_grants(earlier.get(app.name), app))
    known = set(_secret_uses(before)) if before else set()
    yield from (f"New secret reference: {use}." for use in _secret_uses(after) if use not in known)
    yield from _control_plane_grants(before.control_plane if before else None, after.control_plane)
    if after.edge and after.edge.discovery and not (before and before.edge and before.edge.discovery):
        yield "Label discovery gives the edge the Docker socket."


def _control_plane_grants(before: ControlPlane | None, after: ControlPlane | None) -> Iterator[str]:
    keys = {"repository", "image", "users", "allow_deploy", "direct_commits", "prune", "host", "backend"}
    old, new = (
        it.model_dump(by_alias=True, include=keys, exclude_defaults=True) if it else {} for it in (before, after)
    )
    yield from (f"controlPlane.{it.path} is now {it.after}." for it in differences(old, new) if it.after is not None)


def _application_grants(before: Application | None, after: Application) -> Iterator[str]:
    had = before.allow if before else Allow()
    if had is not None and after.allow is None:
        yield "is allowed everything"
    elif had is not None and after.allow is not None:
        old, new = had.model_dump(by_alias=True), after.allow.model_dump(by_alias=True)
        old_gpus, new_gpus = (float(allow.pop("gpus").replace("all", "inf")) for allow in (old, new))
        yield from (f"is allowed {key}: {entry}" for key in new for entry in new[key] if entry not in old[key])
        if new_gpus > old_gpus:
            yield f"is allowed gpus: {after.allow.gpus}"
    if after.source.repo_url != (before and before.source.repo_url):
        yield f"now comes from {after.source.repo_url or 'this repository'}"
    if after.adopt and not (before and before.adopt):
        yield f"takes over the Swarm stack {after.release}"


def _secret_uses(stack: Stack) -> Iterator[str]:
    for path, reference in references(stack):
        named = [
            stack.applications[step].name if path[0] == "applications" and isinstance(step, int) else step
            for step in path
        ]
        ((source, name),) = reference.model_dump(exclude_none=True).items()
        yield f"{dotted(named)} reads {source} {name}"

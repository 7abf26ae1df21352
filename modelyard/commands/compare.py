"""`diff --base`: two versions of a project, compared with no target, state or secret."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modelyard import checkout, project, targets
from modelyard.cluster import versions
from modelyard.differences import differences
from modelyard.errors import ModelyardError
from modelyard.process import run
from modelyard.project import StackFile
from modelyard.report import Change, Diff
from modelyard.stackfile.applications import Allow, Application
from modelyard.stackfile.cluster import Cluster
from modelyard.stackfile.control_plane import ControlPlane
from modelyard.stackfile.schema import Stack
from modelyard.stackfile.secrets import references
from modelyard.validation import dotted

_COST_UNKNOWN = "is missing or refused at the base. It shows as new, but may be running, so the cost is unknown."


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
        plan = targets.offline(after)
        if plan.problems:
            raise ModelyardError("\n".join(plan.problems.values()))
        earlier, releases_before, unknown = _base(old / inside.strip(), name)
    _check_upgrades(earlier.stack.cluster if earlier else None, after.stack.cluster)
    before, now = ({release.name: release for release in releases} for releases in (releases_before, plan.releases))
    target, changes = targets.of(after), list[Change]()
    if earlier and (left := targets.of(earlier)).kind != target.kind:
        changes, before = [change for release in releases_before for change in left.changes(release, None)], {}
    changes += [change for key in before | now for change in target.changes(before.get(key), now.get(key))]
    return Diff(sorted(changes, key=lambda change: (change.name, change.kind)), [*_grants(earlier, after), *unknown])


def _check_upgrades(before: Cluster | None, after: Cluster | None) -> None:
    """Under Argo CD, no `up` sees them."""
    old, new = (versions.of_operators(it) if it else {} for it in (before, after))
    for name in sorted(old.keys() & new.keys()):
        if problem := versions.bad_step(name, old[name], new[name], can_go_back=not (after and after.is_openshift)):
            raise ModelyardError(f"The {name} operator: {problem}.")


def _copy(root: Path, target: Path, *selection: str) -> None:
    for name in run("git", "ls-files", "-z", "--exclude-standard", *selection, cwd=root).split("\0"):
        if (root / name).is_file() or (root / name).is_symlink():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / name, target / name, follow_symlinks=False)


def _base(root: Path, name: str) -> tuple[StackFile | None, list[Any], list[str]]:
    """A base that is missing or broken must not block the change that mends it. All then shows as new."""
    try:
        file = project.load(root, name)
        plan = targets.offline(file)
    except ModelyardError:
        return None, [], [f"The stack {_COST_UNKNOWN}"]
    return file, plan.releases, [f"Application {application} {_COST_UNKNOWN}" for application in plan.problems]


def _grants(base: StackFile | None, head: StackFile) -> Iterator[str]:
    if (address := targets.of(head).address) != (base and targets.of(base).address):
        yield f"The target is now {address}."
    before, after = base.stack if base else None, head.stack
    earlier = {app.name: app for app in before.applications} if before else {}
    for app in after.applications:
        yield from (f"Application {app.name} {grant}." for grant in _application_grants(earlier.get(app.name), app))
    known = set(_secret_uses(before)) if before else set()
    yield from (f"New secret reference: {use}." for use in _secret_uses(after) if use not in known)
    yield from _control_plane_grants(before.control_plane if before else None, after.control_plane)
    if after.edge and after.edge.discovery and not (before and before.edge and before.edge.discovery):
        yield "Label discovery gives the edge the Docker socket."


def _control_plane_grants(before: ControlPlane | None, after: ControlPlane | None) -> Iterator[str]:
    keys = {"repository", "image", "users", "allow_deploy", "direct_commits", "prune", "host", "backend", "rbac"}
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
        yield f"takes over what is called {after.release}"
    if after.namespace and after.namespace != (before and before.namespace):
        yield f"goes into the namespace {after.namespace}"


def _secret_uses(stack: Stack) -> Iterator[str]:
    for path, reference in references(stack):
        named = [
            stack.applications[step].name if path[0] == "applications" and isinstance(step, int) else step
            for step in path
        ]
        ((source, name),) = reference.model_dump(exclude_none=True).items()
        yield f"{dotted(named)} reads {source} {name}"

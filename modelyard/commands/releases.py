"""What `--plan` and `rollback` check before they edit the stack file. Each returns the edited stack, not yet saved."""

import json
from contextlib import suppress

from modelyard import history, targets
from modelyard.catalog.schema import hash_of
from modelyard.commands import emit
from modelyard.differences import differences
from modelyard.errors import ModelyardError, suggest
from modelyard.plain import Json
from modelyard.plan import document
from modelyard.plan.document import Document
from modelyard.plan.resolve import Resolved
from modelyard.plan.stack import check_model, resolve_model
from modelyard.project import StackFile
from modelyard.targets.base import Running


def with_plan(file: StackFile, plan: Document) -> StackFile:
    name, entry = plan.release.name, emit.for_project(plan.release.entry, file.root)
    if plan.base not in (None, hash_of(file.entry(name))) and file.entry(name) != entry:
        raise _stale(name, f"its entry in stacks/{file.path.name} has changed since")
    draft = emit.drafted(file, name, entry)
    now = resolve_model(draft, name)
    if changed := list(differences(_facts(plan), _facts(Document(release=now, site=draft.stack.site)))):
        listed = "".join(f"\n  {it.path}: {it.before} => {it.after}" for it in changed[:10])
        raise _stale(name, f"the site or the catalog now gives other values:{listed}\n")
    check_model(draft, now, draft.stand_ins())
    return draft


def _facts(plan: Document) -> Json:
    origin, model = plan.release.origin, plan.release.model
    site = plan.site.model_dump(include={"weights": True, "weights_claim": True, "gpu": {"kind", "resource"}})
    return model.model_dump(by_alias=True, exclude={"catalog"}) | {"site": site, "variantHash": origin and origin.hash}


def _stale(name: str, cause: str) -> ModelyardError:
    return ModelyardError(f"The plan for {name} is stale, as {cause.rstrip()}\nRun `modelyard plan` again.")


def _deployed(file: StackFile, name: str) -> Running | None:
    return targets.of(file).look().running.get(file.names.model(name))


def for_install(file: StackFile, plan: Document) -> StackFile:
    """An entry that `plan --emit` wrote, and that has not been deployed, is no release yet."""
    name, entry = plan.release.name, emit.for_project(plan.release.entry, file.root)
    is_anothers = plan.base is None and file.entry(name) not in ({}, entry)
    draft = None if is_anothers else with_plan(file, plan)
    if not draft or _deployed(file, name):
        raise ModelyardError(f"The release {name} already exists. To change it, run `modelyard apply --plan`.")
    return draft


def for_apply(file: StackFile, plan: Document) -> StackFile:
    name = plan.release.name
    draft = with_plan(file, plan) if name in file.stack.models else None
    if not draft or not (live := _deployed(file, name)):
        fix = "run `modelyard install --plan`" + (
            ", after `modelyard plan` in this project" if draft and not plan.base else ""
        )
        raise ModelyardError(f"The release {name} does not exist yet. To create it, {fix}.")
    if live.is_updating:
        raise ModelyardError(
            f"The release {name} has an update pending. Wait for it with `modelyard apply`, or roll back."
        )
    return draft


def revisions(file: StackFile, name: str) -> list[history.Revision]:
    if name not in file.stack.models:
        raise ModelyardError(f"There is no model '{name}'. {suggest(name, file.stack.models)}")
    return targets.of(file).revisions(file.names.model(name))


def expect_revision(file: StackFile, name: str, expected: int | None) -> None:
    if expected is not None and (last := max((it.number for it in revisions(file, name)), default=0)) != expected:
        raise ModelyardError(f"The release {name} has moved: it is at revision {last}, not {expected}. Plan again.")


def release_in(revision: history.Revision) -> Resolved:
    return document.parse(revision.plan, f"Revision {revision.number}").release


def listing(file: StackFile, name: str) -> list[Json]:
    rows: list[Json] = []
    for revision in revisions(file, name):
        entry, before = release_in(revision).entry, rows[-1]["entry"] if rows else {}
        changes = [f"{it.path}: {json.dumps(it.after)}" for it in differences(before, entry)] or ["the site changed"]
        rows.append({"revision": revision.number, "created": revision.created, "entry": entry, "changes": changes})
    return rows


def for_rollback(file: StackFile, name: str, number: int | None) -> tuple[StackFile, int]:
    """By default to the newest revision that differs from the stack file, which undoes a failed change too."""
    stored = {revision.number: release_in(revision) for revision in revisions(file, name)}
    current = None
    with suppress(ModelyardError):  # a broken entry differs from them all
        current = resolve_model(file, name).entry
    others = [key for key, release in stored.items() if release.entry != current]
    if (number := number or max(others, default=None)) not in stored:
        known = f"It has {', '.join(map(str, stored))}; see --list" if stored else "None has run healthy yet"
        raise ModelyardError(
            f"The release {name} has no {f'revision {number}' if number else 'other revision'}. {known}."
        )
    earlier = stored[number or 0]
    draft = emit.drafted(file, name, earlier.entry)
    now = resolve_model(draft, name)
    if (
        now.origin
        and earlier.origin
        and now.origin.variant == earlier.origin.variant
        and now.origin.hash != earlier.origin.hash
    ):
        raise ModelyardError(
            f"The catalog has changed {now.model.model} since revision {number}. Restore that version."
        )
    check_model(draft, now, draft.stand_ins())
    return draft, number or 0

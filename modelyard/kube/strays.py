"""Objects of the stack that neither the stack file nor Pulumi's state knows, such as a killed run leaves."""

import json

import pulumi

from modelyard.kube import survey
from modelyard.kube.client import Objects
from modelyard.manifests.bundle import KEY_ID, PROTECT
from modelyard.manifests.objects import annotation, key_of
from modelyard.plain import Json
from modelyard.process import run
from modelyard.providers.ownership import key_id


def is_removable(live: Json, hash_key: str) -> bool:
    """Say whether a run of this very stack wrote the object. A copy, or another stack's of the same name, stays."""
    is_ours = survey.was_written_by_modelyard(live) and annotation(live, KEY_ID) == key_id(hash_key)
    return is_ours and not annotation(live, PROTECT)


def among(undeclared: Objects) -> Objects:
    """Return those that are not in state. Pulumi removes the others itself, in the order that they need."""
    if not undeclared:
        return []
    stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    state = json.loads(run("pulumi", "stack", "export", "--non-interactive", "--stack", stack))
    resources = state["deployment"].get("resources") or []
    known = {(resource["type"].rpartition(":")[2], resource.get("id")) for resource in resources}
    return [live for live in undeclared if (live["kind"], key_of(live).path) not in known]

"""The plan of a whole stack on Kubernetes."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from modelyard.errors import ModelyardError
from modelyard.manifests import allow, application, control_plane, edge, inference, rbac
from modelyard.manifests.bundle import DIGEST, KEY_ID, LAST, Bundle, Given, Item, digest_of
from modelyard.manifests.objects import OWNER, RELEASE, Key, annotation, manifest, marked
from modelyard.plan.allow import Need, refusals
from modelyard.plan.stack import Plan, files_of, hosts_in, resolve_models
from modelyard.project import StackFile
from modelyard.providers.ownership import key_id
from modelyard.validation import Mistake


def build(given: Given, commits: Mapping[str, str] | None = None) -> Plan[Bundle]:
    """A mistake in the stack file's own sections is raised. One in an application stops only that application."""
    file, stack = given.file, given.stack
    documents, notes = resolve_models(file, given.secrets)
    if stack.site.config_map and not file.profile:
        notes += (f"The profile in the ConfigMap {stack.site.config_map} is read only from the cluster.",)
    with file.blaming():
        models = replace(inference.bundle(given, [it.release for it in documents.values()]), notes=notes)
        urls = {service: server.url for service, server in models.servers.items()}
        by_model = {documents[service].release.name: url for service, url in urls.items()}
        front = _sealed(given, edge.bundle(given, stack.edge, by_model)) if stack.edge else None
        server = stack.control_plane
        control = _sealed(given, control_plane.bundle(given, server)) if server else None

    plan = Plan(_sealed(given, models), front, {}, {}, documents, urls, control)
    plan = plan.with_each(file, range(len(stack.applications)), lambda index: _render(given, index, commits))
    rendered = {index: it for index, app in enumerate(stack.applications) if (it := plan.applications.get(app.name))}
    claimed = Counter(item.key for bundle in plan.releases for item in bundle.items)
    twice = {key for key, count in claimed.items() if count > 1}
    return plan.with_each(file, rendered, lambda index: _admit(given, index, rendered[index], twice))


def _render(given: Given, index: int, commits: Mapping[str, str] | None) -> Bundle:
    file, files = given.file, files_of(given.file, index, given.secrets, commits)
    with file.blaming("applications", index), _expecting_objects():
        return application.bundle(given, file.stack.applications[index], file.tree.find(["applications", index]), files)


def _admit(given: Given, index: int, bundle: Bundle, twice: set[Key]) -> Bundle:
    app, place = given.stack.applications[index], given.file.tree.find(["applications", index]).place
    with _expecting_objects():
        needs = list(allow.needs_of(given, app, bundle, hosts_in(given.file, but=app)))
    needs += [Need(str(item.key), "is declared a second time") for item in bundle.items if item.key in twice]
    if found := refusals(needs, app.allow, f"the application at {place}"):
        raise ModelyardError("\n".join(found))
    return _sealed(given, bundle)


@contextmanager
def _expecting_objects() -> Iterator[None]:
    """What cannot be read cannot be allowed."""
    try:
        yield
    except Mistake:
        raise
    except (TypeError, AttributeError, ValueError):
        fix = "Find it with `kubectl apply --dry-run=server`"
        raise ModelyardError(f"a pod, a Service or a route has a value of the wrong kind. {fix}.") from None


def owner_of(file: StackFile) -> str:
    """As a label can hold it."""
    name = f"{file.project_name()}.{file.name}"
    return (
        name
        if re.fullmatch(r"[A-Za-z0-9][\w.-]{0,61}[A-Za-z0-9]", name, re.ASCII)
        else hashlib.sha1(name.encode()).hexdigest()
    )


def _sealed(given: Given, bundle: Bundle) -> Bundle:
    """Each object says whose it is and what it was made from."""
    labels = {OWNER: owner_of(given.file), RELEASE: bundle.name}

    def sealed(item: Item, is_locked: bool) -> Item:
        content = marked(item.manifest, labels)
        notes = {DIGEST: digest_of(content, given.hash_key), KEY_ID: key_id(given.hash_key)}
        return replace(item, manifest=marked(content, annotations=notes), is_locked=is_locked)

    items = [sealed(item, not rbac.may_write(given, item.key)) for item in bundle.items]
    # The control plane may not even read some of these, so it goes by what a person's run last noted of them.
    if locked := {
        re.sub(r"[^\w.-]", ".", str(it.key)): annotation(it.manifest, DIGEST) for it in items if it.is_locked
    }:
        receipt = manifest(
            "v1", "ConfigMap", f"{given.names.control}-receipt-{bundle.name}", given.namespace, data=locked
        )
        items.append(sealed(Item(receipt, LAST), is_locked=True))
    return replace(bundle, items=items)

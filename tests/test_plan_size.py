"""The work of a plan grows in step with the number of applications."""

import sys

import pytest

from modelyard.commands.compare import against
from tests.samples import commit, write

COMPOSE = {"services": {"web": {"image": "web:1", "secrets": ["key"], "volumes": ["data:/data"]}}}
MANIFESTS = """\
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {ports: [{port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec: {rules: [{host: other.example.com}]}
"""


def project_with(root, target, count):
    """Every application has a route and a secret file, since each of those is compared with the others'."""
    source = {"compose": "app.yml"} if target == "swarm" else {"manifests": "objects.yaml"}
    names = [f"app{number:03}" for number in range(count)]
    applications = [
        {
            "name": name,
            "source": source,
            "route": {"host": f"{name}.example.com", "service": "web", "port": 80},
            "secrets": {"key": {"file": f"keys/{name}"}},
        }
        for name in names
    ]
    users = {"ops": {"token": {"secret": "ops"}, "role": "deployer"}}
    stack = {
        target: {},
        "edge": {"host": "llm.example.com", "tls": {"acme": {"email": "ops@example.com"}}},
        "controlPlane": {
            "image": "modelyard:1",
            "repository": {"url": "https://git.example.com/llm.git"},
            "users": users,
        },
        "applications": applications,
    }
    files = {"app.yml": COMPOSE | {"secrets": {"key": {}}, "volumes": {"data": {}}}, "objects.yaml": MANIFESTS}
    commit(write(root, files | {f"keys/{name}": name for name in names} | {"stacks/prod.yaml": stack}))
    return root


def lines_run(work):
    """Count the lines of modelyard that `work` runs. Each turn of a loop or a comprehension counts."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        if not frame.f_globals.get("__name__", "").startswith("modelyard."):
            return None
        count += event == "line"
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return count


@pytest.mark.parametrize("target", ["swarm", "kubernetes"])
def test_each_further_application_costs_a_comparison_no_more_than_the_last(tmp_path, target):
    roots = [project_with(tmp_path / str(count), target, count) for count in (4, 8, 12)]
    assert not against(roots[0], "prod", "main")  # which also fills the caches

    small, medium, large = (lines_run(lambda root=root: against(root, "prod", "main")) for root in roots)

    assert 0 < large - medium <= medium - small

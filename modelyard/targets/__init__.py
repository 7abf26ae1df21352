"""The one interface through which commands and the control plane reach a Swarm or a cluster."""

from typing import Any

from modelyard.plan.stack import Plan
from modelyard.project import StackFile
from modelyard.targets.base import Target


def of(file: StackFile) -> Target[Any]:
    """Only that target's code is imported."""
    if file.stack.kubernetes:
        from modelyard.targets.kubernetes import Kubernetes

        return Kubernetes(file)
    from modelyard.targets.swarm import Swarm

    return Swarm(file)


def offline(file: StackFile) -> Plan[Any]:
    """With stand-ins for the secrets, and no word from the target."""
    return of(file).offline()

"""The same components on Kubernetes. Their objects are pulumi-kubernetes resources, declared by type.

That needs the plugin and not its SDK, for which Pulumi would fetch the plugin on every Swarm user's machine too.
"""

from modelyard.components.kubernetes.application import Application
from modelyard.components.kubernetes.inference import Inference
from modelyard.components.kubernetes.release import ControlPlane, Edge, GpuCluster
from modelyard.components.kubernetes.session import Session

__all__ = ["Application", "ControlPlane", "Edge", "GpuCluster", "Inference", "Session"]

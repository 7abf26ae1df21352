"""Pulumi components, each of which deploys one release."""

from modelyard.components.application import Application
from modelyard.components.control_plane import ControlPlane
from modelyard.components.edge import Edge
from modelyard.components.inference import Inference

__all__ = ["Application", "ControlPlane", "Edge", "Inference"]

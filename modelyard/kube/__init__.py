"""Talking to a Kubernetes cluster: reading it, comparing with it, and following its rollouts."""

PLUGIN_VERSION = "4.34.2"  # of pulumi-kubernetes

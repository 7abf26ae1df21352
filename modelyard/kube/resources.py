"""What a cluster's objects are called in Pulumi's state."""

NAME = "cluster"  # of the provider, and of the resource that remembers the cluster
SHARED = (f"pulumi:providers:kubernetes::{NAME}", f"pulumi-python:dynamic/kubernetes:Cluster::{NAME}")


def type_of(api_version: str, kind: str) -> str:
    return f"kubernetes:{api_version if '/' in api_version else f'core/{api_version}'}:{kind}"

"""Finding the volumes that a change leaves behind. Nothing deletes one, but its service goes on without its data."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from modelyard.plain import Json, dig
from modelyard.providers.base import NAMESPACE, labels_of
from modelyard.providers.spec import ServiceSpec, from_engine
from modelyard.release import Release

LEFT_BEHIND = "Left behind with its data:"  # starts each warning, which is how `modelyard diff` finds them in a preview

_SERVICE_NAME = re.compile(r"\{\{\s*\.Service\.Name\s*\}\}")
_ONE_NODE = re.compile(r"node\.hostname *== *(\S+)", re.IGNORECASE)


@dataclass(frozen=True)
class VolumeUse:
    """One mount of a Swarm volume or a Kubernetes claim."""

    release: str
    service: str
    path: str  # in the container
    volume: str  # such as "volume shop_data" or "claim shop/data"
    subpath: str = ""
    node: str = ""  # that a local volume is on, if the service is pinned to one
    is_per_replica: bool = False  # `volume` is the first replica's

    @property
    def warning(self) -> str:
        folder = f"the folder {self.subpath} of " if self.subpath else ""
        node = f" on {self.node}" if self.node else ""
        others = " (and those of the other replicas)" if self.is_per_replica else ""
        return f"{LEFT_BEHIND} {folder}the {self.volume}{node}{others}, which {self.service} mounts at {self.path}."

    def has_same_data(self, other: "VolumeUse") -> bool:
        is_on_another_node = self.node and other.node and self.node != other.node
        return (self.volume, self.subpath) == (other.volume, other.subpath) and not is_on_another_node


def left_behind(before: Iterable[VolumeUse], after: Iterable[VolumeUse]) -> list[VolumeUse]:
    """Return the mounts whose data nothing mounts afterwards, or whose service gets other data at the same path.

    The second case is a database that moves to a new volume while a backup service still mounts the old one.
    If that database is renamed as well, it is known by its release and the path at which a new mount has other data.
    """
    before = list(dict.fromkeys(before))
    old_places = {(use.service, use.path) for use in before}
    new_by_path: dict[tuple[str, str], list[VolumeUse]] = {}
    by_volume: dict[str, list[VolumeUse]] = {}
    by_place: dict[tuple[str, str], list[VolumeUse]] = {}
    for use in after:
        by_volume.setdefault(use.volume, []).append(use)
        by_place.setdefault((use.service, use.path), []).append(use)
        if (use.service, use.path) not in old_places:
            new_by_path.setdefault((use.release, use.path), []).append(use)

    lost = []
    for use in before:
        successors = by_place.get((use.service, use.path)) or new_by_path.get((use.release, use.path))
        successors = successors or by_volume.get(use.volume, [])
        if not any(use.has_same_data(successor) for successor in successors):
            lost.append(use)
    return lost


def left_on_swarm(live: Mapping[str, Json], releases: Iterable[Release], dropped: Collection[str]) -> list[VolumeUse]:
    """Return what is left behind when `releases` are deployed over the `live` services, and the `dropped` ones go."""
    releases = list(releases)
    changing = {*dropped, *(name for release in releases for name in release.services)}
    running = [use for name, service in live.items() for use in _in_live_service(name, service)]
    staying = [use for use in running if use.service not in changing]
    return left_behind(running, [*staying, *in_releases(releases)])


def in_releases(releases: Iterable[Release]) -> Iterator[VolumeUse]:
    """Yield the named volumes that the releases' services mount."""
    for release in releases:
        for name, service in release.services.items():
            yield from _in_spec(release.name, name, service.spec)


def _in_live_service(name: str, service: Json) -> Iterator[VolumeUse]:
    if dig(service, "Spec.TaskTemplate.ContainerSpec.Mounts"):
        yield from _in_spec(labels_of(service).get(NAMESPACE, name), name, from_engine(service["Spec"]))


def _in_spec(release: str, service: str, spec: ServiceSpec) -> Iterator[VolumeUse]:
    pins = (_ONE_NODE.fullmatch(constraint) for constraint in spec.placement.constraints)
    node = next((pin[1].lower() for pin in pins if pin), "")
    for path, mount in spec.mounts.items():
        if mount.type in ("volume", "cluster") and mount.source:
            name = _SERVICE_NAME.sub(service, mount.source)
            is_local = mount.type == "volume" and mount.driver in ("", "local") and not mount.driver_options
            yield VolumeUse(release, service, path, f"volume {name}", mount.subpath, node if is_local else "")

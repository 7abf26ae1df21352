"""A stack's model servers."""

import asyncio
import contextlib
from collections import Counter

import pulumi

from modelyard.components.kubernetes.release import ReleaseComponent
from modelyard.components.kubernetes.session import Session
from modelyard.errors import ModelyardError
from modelyard.kube import capacity, jobs, records
from modelyard.kube.client import Forbidden, Objects
from modelyard.kube.compare import Comparison
from modelyard.manifests import inspection
from modelyard.manifests.bundle import WEIGHTS, Bundle, Server
from modelyard.manifests.objects import annotation, key_of
from modelyard.plain import Json, dig
from modelyard.plan.document import Document
from modelyard.providers import outcomes
from modelyard.providers.base import is_switched_on
from modelyard.stackfile.site import Site


class Inference(ReleaseComponent):
    """One component holds all the models, so that a dropped model's GPU goes to its successor."""

    def __init__(
        self,
        bundle: Bundle,
        session: Session,
        site: Site,
        plans: dict[str, Document],
        dropped: Objects,
        room: capacity.Room,
    ) -> None:
        super().__init__(bundle, session)
        self._site, self._plans, self._dropped, self._room = site, plans, dropped, room
        self._spare_room = asyncio.Lock()

    async def begin(self) -> None:
        """Returns once the rest of the stack may be declared. A model that is not ready keeps what it has."""
        servers = [it for it in self.bundle.servers.values() if it.workload in self.session.compared]
        if problem := await self.in_steps(item for item in self.bundle.items if item.step == (0,)):
            raise ModelyardError(problem)
        found = {it.workload: self.session.compared[it.workload] for it in servers}
        growth = {key: capacity.needs(it.after) - capacity.needs(it.live) for key, it in found.items()}
        shrinks = any(capacity.needs(it.live) - capacity.needs(it.after) for it in found.values())
        # Where one model makes way for another, nothing may stop until all of them are ready.
        is_handover = bool(self._dropped) or shrinks
        if is_handover and any(problems := await asyncio.gather(*map(self._prepare, servers))):
            raise ModelyardError("\n".join([*filter(None, problems), "Nothing was stopped or removed."]))
        promised = sum(growth.values(), Counter[str]())
        self._rollouts = [
            asyncio.create_task(self._roll_out(it, promised - growth[it.workload], is_prepared=is_handover))
            for it in servers
        ]

    async def deploy(self) -> str | None:
        if any(problems := await asyncio.gather(*self._rollouts)):
            return "\n".join(filter(None, problems))
        return await self.in_steps(item for item in self.bundle.items if item.is_receipt)

    async def _roll_out(self, server: Server, promised: Counter[str], *, is_prepared: bool) -> str | None:
        found = self.session.compared[server.workload]
        if not is_prepared and (problem := await self._prepare(server)):
            return problem
        surges = False
        if found.item.may_surge and found.restarts:
            surges = self._room.has_spare(server, found.after, self._site.gpu.resource, promised)
            found = found.surging(surges)
        async with self._spare_room if surges else contextlib.nullcontext():
            return await self.put(found)

    async def _prepare(self, server: Server) -> str | None:
        """Gets its image and weights onto every node that could take it, while the old server still runs."""
        found = self.session.compared[server.workload]
        is_up = bool(dig(found.live, "status.readyReplicas") or dig(found.live, "status.phase") == "Applied")
        is_held_back = found.was_rolled_back and not is_switched_on("MODELYARD_RETRY")
        if pulumi.runtime.is_dry_run() or is_held_back or (is_up and not found.restarts):
            return None
        hosts = [key_of(node).name for node in self._room.hosts(server, self._site.gpu.resource)]
        work = [("image", server.image_job, hosts)]
        is_checked = is_up and annotation(found.item.manifest, WEIGHTS) == (annotation(found.live, WEIGHTS) or None)
        if server.weights_job:
            # Weights that were hashed before may have been cut or deleted since, which a quick look finds.
            template = inspection.job_for(server.weights_job) if is_checked else server.weights_job
            # One copy is enough, and a claim that one node holds can be written only from there.
            holders = [pod["spec"].get("nodeName") for pod in self._room.pods_of([server.workload.name])]
            work.append(("weights", template, [*filter(None, holders)][:1] if self._site.weights_claim else hosts))
        problems = await asyncio.gather(*(self._run(server, *job) for job in work))
        return "\n".join(filter(None, problems)) or None

    async def _run(self, server: Server, role: str, template: Json, nodes: list[str]) -> str | None:
        name, timeout = server.workload.name, self.session.compared[server.workload].item.timeout
        try:
            problem, lines = await jobs.run(
                self.cluster, server.workload, template, nodes, timeout, self.reporter(self, f"{name}: {role}: ")
            )
        except Forbidden:
            pulumi.warn(f"{name}: this account may not run jobs, so its {role} was not checked beforehand.", self)
            return None
        except ModelyardError as error:
            problem, lines = str(error), set()
        for line in () if problem else lines:
            pulumi.info(outcomes.redacted(f"{name}: {role}: {line}"), self)
        return problem and f"{server.workload} was left as it is. The job for its {role} failed: {problem}"

    async def written(self, found: Comparison) -> None:
        """Pulumi deletes last, so a new model would wait for ever for its predecessor's card."""
        if capacity.needs(found.after) - capacity.needs(found.live) or not dig(found.live, "status.readyReplicas"):
            for live in self._dropped:
                await asyncio.to_thread(self.cluster.remove, live)

    def proved(self, found: Comparison, live: Json) -> None:
        super().proved(found, live)
        if plan := self._plans.get(found.item.key.name):
            records.record(self.cluster, live, plan.as_json())

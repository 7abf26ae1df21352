"""A user's own Compose files or chart."""

import asyncio
from collections.abc import Sequence

import pulumi

from modelyard.components.release import ReleaseComponent
from modelyard.providers import Swarm
from modelyard.release import Release
from modelyard.stackfile import applications


class Application(ReleaseComponent):
    def __init__(
        self,
        release: Release,
        settings: applications.Application,
        swarm: Swarm,
        after: Sequence[pulumi.Resource] = (),
        opts: pulumi.ResourceOptions | None = None,
        *,
        is_awaited: bool = False,
    ) -> None:
        """Call `swarm_preflight.check` first. A network that was adopted has no label to show that it is ours."""
        super().__init__(
            release,
            swarm.with_logins(release.logins),
            after,
            opts,
            adopt_networks=True,
            adopt=settings.adopt,
            wait=settings.sync_policy.wait or is_awaited,
            ignore_drift=settings.drift_detection == "manifest",
        )

    async def is_healthy(self) -> bool:
        return not any(await asyncio.gather(*(service.outcome for service in self.services.values())))

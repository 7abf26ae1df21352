"""Following a rollout to its end. This runs in the program, which can show progress and be interrupted."""

import asyncio
import time
from collections.abc import Callable

from modelyard.errors import NoAnswer
from modelyard.kube import pods
from modelyard.kube.client import Cluster
from modelyard.manifests.bundle import Item
from modelyard.providers.rollout import Verdict
from modelyard.units import SECOND, format_duration

_UNREACHABLE_FOR = 300  # seconds: a long load should outlast a dropped connection, or a node's reboot

Report = Callable[[str], None]


async def until_settled(cluster: Cluster, look: Callable[[], Verdict], item: Item, report: Report) -> Verdict:
    """Ends `progressing` at the deadline. It never writes, so a pod that is loading goes on past that."""
    started = moving_at = reached_at = logged_at = time.monotonic()
    verdict, reported = Verdict("progressing", "no answer from the cluster"), ""
    while True:
        try:
            verdict = await asyncio.to_thread(look)
            reached_at = time.monotonic()
        except NoAnswer:
            if time.monotonic() - reached_at > _UNREACHABLE_FOR:
                raise
        now = time.monotonic()
        moving_at = moving_at if verdict.state == "stuck" else now
        if verdict.state in ("healthy", "failed") or now - moving_at > item.settle / SECOND:
            return verdict
        if now - started > item.timeout / SECOND:
            late = f"not ready after {format_duration(item.timeout)} ({verdict.reason}). Nothing was stopped: "
            return Verdict(
                "progressing", late + "run `pulumi up` again to go on waiting, or raise its timeout", verdict.task
            )
        if verdict.reason != reported:
            report(reported := verdict.reason)
        elif verdict.task and now - logged_at > (3 if verdict.reason == "running" else 30):
            lines, logged_at = await asyncio.to_thread(pods.last_lines, cluster, verdict.task, 1), now
            for line in lines:
                report(f"{verdict.reason}: {line}")
        await asyncio.sleep(0.5 if now - started < 30 else 2)


def explained(cluster: Cluster, verdict: Verdict) -> str:
    lines = [f"{verdict.reason.rstrip('.')}."]
    if pod := verdict.task:
        lines += [f"  error: {error}"] if (error := pods.error_of(cluster, pod)) else []
        lines += [f"  log: {line}" for line in pods.last_lines(cluster, pod, 10)]
    return "\n".join(lines)

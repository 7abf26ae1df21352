"""Print each field that differs from a project's stack file, and write nothing. Exits with 2 if any does.

python examples/audit.py PROJECT STACK
"""

import sys

from pulumi import automation

folder, name = sys.argv[1:]
events: list[automation.EngineEvent] = []
automation.select_stack(name, work_dir=folder).preview(refresh=True, diff=True, on_event=events.append)
steps = [event.resource_pre_event.metadata for event in events if event.resource_pre_event]
changed = [step for step in steps if step.op not in (automation.OpType.SAME, automation.OpType.REFRESH)]
for step in changed:
    print(step.op.value, step.urn.rpartition("::")[2], *sorted(step.detailed_diff or ()))
sys.exit(2 if changed else 0)

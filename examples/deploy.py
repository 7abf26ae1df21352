"""Deploy a project through Pulumi's Automation API, unless that would remove something.

python examples/deploy.py PROJECT STACK
"""

import sys

from pulumi import automation

folder, name = sys.argv[1:]
stack = automation.select_stack(name, work_dir=folder)
if removed := stack.preview(refresh=True).change_summary.get(automation.OpType.DELETE):
    sys.exit(f"That would remove {removed} resources. Run `pulumi up` yourself.")
print(stack.up(refresh=True).summary.resource_changes)

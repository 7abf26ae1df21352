"""Options and steps that several subcommands share."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modelyard.errors import ModelyardError

if TYPE_CHECKING:
    from modelyard.project import StackFile

Json = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
Stack = Annotated[str | None, typer.Option(help="Default: the project's only stack.")]
PlanFile = Annotated[Path | None, typer.Option("--plan", metavar="FILE", help="A file from `modelyard plan -o`.")]
Catalog = Annotated[str | None, typer.Option(metavar="DIR|URL", help="Default: the site's, then the built-in one.")]
ExpectRevision = Annotated[int | None, typer.Option(min=0, help="Refuse if the release is at another revision.")]


def load(stack: str | None) -> "StackFile":
    from modelyard import project

    root = project.find_root(Path.cwd())
    if not stack and len(names := project.stack_names(root)) > 1:
        raise ModelyardError(f"The project has several stacks. Name one with --stack: {', '.join(names)}.")
    return project.load(root, stack or names[0])


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_json_or_yaml(value: object, as_json: bool) -> None:
    import yaml

    text = json.dumps(value, indent=2)
    print(text if as_json else yaml.safe_dump(json.loads(text), sort_keys=False, allow_unicode=True))


def save(draft: "StackFile") -> None:
    from modelyard.commands import emit

    if emit.save(draft):
        print(f"Wrote the change to stacks/{draft.path.name}. Commit it.", file=sys.stderr)


def up(file: "StackFile", as_json: bool, *, retry: bool = False, rebuild: bool = False) -> None:
    from modelyard.commands import deploy

    switches = {"MODELYARD_RETRY": retry, "MODELYARD_REBUILD": rebuild}
    done = deploy.apply(file, switches, lambda line: print(line, file=sys.stderr if as_json else sys.stdout))
    if as_json:
        print_json({key: done.as_json()[key] for key in ("changed", "changes")})

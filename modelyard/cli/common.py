"""Options and steps that several subcommands share."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modelyard.errors import ModelyardError

if TYPE_CHECKING:
    from modelyard.commands.remote import Remote
    from modelyard.project import StackFile

Json = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
Stack = Annotated[str | None, typer.Option(help="Default: the project's only stack.")]
PlanFile = Annotated[Path | None, typer.Option("--plan", metavar="FILE", help="A file from `modelyard plan -o`.")]
Catalog = Annotated[str | None, typer.Option(metavar="DIR|URL", help="Default: the site's, then the built-in one.")]
Server = Annotated[str | None, typer.Option(metavar="URL", envvar="MODELYARD_SERVER", help="Ask a control plane.")]
ExpectRevision = Annotated[int | None, typer.Option(min=0, help="Refuse if the release is at another revision.")]


def load(stack: str | None) -> "StackFile":
    """With any profile that its target holds."""
    from modelyard import targets

    return targets.of(load_offline(stack)).with_profile()


def load_offline(stack: str | None) -> "StackFile":
    from modelyard import project

    root = project.find_root(Path.cwd())
    return project.load(root, stack or project.only_stack(root))


def require_server() -> None:
    if not all(map(find_spec, ("apprise", "fastapi", "prometheus_client", "python_multipart", "uvicorn"))):
        raise ModelyardError("The control plane's libraries are an extra. Install it: pip install 'modelyard[server]'.")


def remote(url: str) -> "Remote":
    from modelyard.commands.remote import Remote

    return Remote(url)


def report_commit(made: dict[str, object], as_json: bool) -> None:
    text = f"Committed {str(made['commit'])[:8]} to {made['branch']}." if made["changed"] else "Git already has that."
    text += " The server deploys its branch: see `modelyard status`." if made["changed"] else ""
    print(json.dumps(made, indent=2) if as_json else text)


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

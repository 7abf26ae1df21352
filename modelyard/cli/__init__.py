"""The `modelyard` command. Each subcommand imports what it needs, so that `--help` is quick."""

import sys

import typer

from modelyard.cli import catalog, clusters, models, sandbox, server, stacks
from modelyard.errors import ModelyardError

app = typer.Typer(help="Self-hosted LLM inference from Git.", no_args_is_help=True, pretty_exceptions_enable=False)
for commands in (stacks, models, catalog, clusters, server, sandbox):
    app.add_typer(commands.app)


def main() -> None:
    try:
        sys.exit(app(standalone_mode=False))
    except ModelyardError as error:
        sys.exit(f"error: {error}")
    except typer.TyperException as error:  # typer would exit with 2, which here means that a change was found
        sys.exit(f"error: {error.format_message()} See `modelyard --help`." if error.format_message() else 1)

"""`demo` and `sandbox run`."""

import sys
from typing import Annotated

import typer

app, sandbox = typer.Typer(), typer.Typer(help="A private, throwaway Swarm.", no_args_is_help=True)
app.add_typer(sandbox, name="sandbox")


@app.command()
def demo() -> None:
    """Serve a small model on a throwaway Swarm, and show what modelyard does for it."""
    run([sys.executable, "-P", "-m", "modelyard.sandbox.demo"])


@sandbox.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD")],
    gpus: Annotated[int, typer.Option(min=0, max=64, help="How many the node advertises.")] = 1,
) -> None:
    """Run a command beside a private one-node Swarm."""
    from modelyard.sandbox.outside import run_in_sandbox

    sys.exit(run_in_sandbox(command, gpus))

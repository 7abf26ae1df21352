"""`demo` and `sandbox run`."""

import socket
import sys
from typing import Annotated

import typer

from modelyard.cli.common import require_server

app, sandbox = typer.Typer(), typer.Typer(help="A private, throwaway Swarm.", no_args_is_help=True)
app.add_typer(sandbox, name="sandbox")


@app.command()
def demo(
    gitops: Annotated[bool, typer.Option("--gitops", help="Tell the control plane's story.")] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="With --gitops: stay up, and print the console's address.")
    ] = False,
) -> None:
    """Serve a small model on a throwaway Swarm, and show what modelyard does for it."""
    from modelyard.sandbox.outside import run_in_sandbox

    command = [sys.executable, "-P", "-m", f"modelyard.sandbox.{'gitops' if gitops or keep else 'demo'}"]
    if gitops or keep:
        require_server()
    with socket.create_server(("127.0.0.1", 0)) as listener:  # a socket stays in the network that it was made in
        passed = [listener.fileno()] if keep else []
        sys.exit(run_in_sandbox([*command, *map(str, passed)], 1, passed))


@sandbox.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD")],
    gpus: Annotated[int, typer.Option(min=0, max=64, help="How many the node advertises.")] = 1,
) -> None:
    """Run a command beside a private one-node Swarm."""
    from modelyard.sandbox.outside import run_in_sandbox

    sys.exit(run_in_sandbox(command, gpus))

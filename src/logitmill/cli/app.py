"""The commands, gathered."""

from typing import Annotated

import typer

import logitmill
from logitmill.cli.demo import demo
from logitmill.cli.evaluate import evaluate
from logitmill.cli.export import export
from logitmill.cli.fit import fit
from logitmill.cli.use import predict, show

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (demo, fit, predict, evaluate, show, export):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"logitmill {logitmill.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Exact logistic regression for data larger than memory.

    Exit status: 0 done; 1 bad data or a failure; 2 bad usage; 3 the model has not converged.
    """

"""The commands, gathered."""

import gc
import importlib
from typing import Annotated, Any

import typer

import logitmill
from logitmill.cli.demo import demo
from logitmill.cli.evaluate import evaluate
from logitmill.cli.export import export
from logitmill.cli.fit import fit
from logitmill.cli.help import SectionedCommand
from logitmill.cli.use import predict, show


class _Command(SectionedCommand):
    def invoke(self, ctx: Any) -> Any:
        """The collector has been off for the imports, and need never look at what they made."""
        importlib.import_module("logitmill.estimators.single")
        gc.freeze()
        gc.enable()
        return super().invoke(ctx)


app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (demo, fit, predict, evaluate, show, export):
    app.command(cls=_Command)(command)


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

    \b
    Examples:
      logitmill demo
      logitmill fit clicks/ --label clicked --output clicks.model
      logitmill predict clicks.model today/ --output scores.parquet
      logitmill fit --help

    Results go to standard output, and progress and warnings to standard error. The exit status is 0 when done, 1 for
    bad data or a failure, 2 for bad usage, and 3 if a model was fitted but has not converged.
    """

"""The command line. It imports the library only once a command runs, so that --help is quick."""

import io
import os
import signal
import sys
import warnings
from typing import Any

from logitmill.errors import Error
from logitmill.terminal import printable


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def _terminate(number: int, _: Any) -> None:
    """Unwind as Ctrl-C does, so that threads end and no half-written file stays."""
    raise SystemExit(128 + number)


def main() -> None:
    from logitmill.cli.app import app

    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _terminate)
    # The kernels use our own threads. Starting BLAS's as well would only slow the import of NumPy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="logitmill")
    except (Error, OSError, MemoryError) as error:
        sys.exit(f"error: {printable(error) or type(error).__name__}")

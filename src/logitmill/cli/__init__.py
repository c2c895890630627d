"""The command line. It imports the library only once a command runs, so that --help is quick."""

import gc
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


def _flush_results() -> None:
    """Python would flush too late for a failure to be told in words."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def main() -> None:
    gc.disable()  # Until a command starts: imports make many objects and no garbage.
    from logitmill.cli.app import app

    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _terminate)
    # The kernels use our own threads. Starting BLAS's as well would only slow the import of NumPy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        try:
            app(prog_name="logitmill")
        finally:
            gc.freeze()  # The collections at exit take longer than a small fit.
            _flush_results()
    except BrokenPipeError:
        sys.exit(1)  # The reader has seen enough, as head does.
    except (Error, OSError, MemoryError) as error:
        sys.exit(f"error: {printable(error) or type(error).__name__}")

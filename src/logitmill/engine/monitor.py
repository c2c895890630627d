"""Progress, as the engine and the solvers report it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class Monitor:
    """Ignores all that it is told."""

    def begin(self, title: str, rows: int) -> None:
        """A pass starts."""

    def advance(self, rows: int) -> None:
        """Any thread may call this."""

    def improved(self, objective: float) -> None:
        """The solver has a new mean objective."""


@contextmanager
def monitoring(progress: bool | None) -> Iterator[Monitor]:
    """By default, progress is shown in a terminal or a notebook."""
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not progress:
        yield Monitor()
        return
    from logitmill.engine.progress_bar import ProgressBar

    with ProgressBar() as bar:
        yield bar

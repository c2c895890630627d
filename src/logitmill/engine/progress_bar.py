"""A progress bar on standard error."""

import time
from typing import Self

from numba.core import event
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from logitmill.engine.monitor import Monitor


class ProgressBar(Monitor, event.Listener):  # type: ignore[misc]
    """Shows the pass, rows per second, loss and the time left in the pass, and says when Numba compiles."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        fields = (TextColumn(f"{{task.fields[{name}]}}", markup=False) for name in ("speed", "loss", "note"))
        title = TextColumn("{task.description}", markup=False)
        columns = (title, BarColumn(20), next(fields), next(fields), TimeRemainingColumn(), next(fields))
        self._is_live = console.is_terminal or console.is_jupyter
        self._bar = Progress(*columns, console=console, redirect_stdout=False, disable=not self._is_live)
        self._task = self._bar.add_task("opening", total=None, speed="", loss="", note="")
        self._title, self._speed, self._rows, self._began, self._compiling = "", "", 0, 0.0, 0

    def __enter__(self) -> Self:
        event.register("numba:compile", self)
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        event.unregister("numba:compile", self)
        self._bar.stop()

    def begin(self, title: str, rows: int) -> None:
        self._title, self._rows, self._began = title, 0, time.perf_counter()
        self._bar.reset(self._task, total=rows, description=title)

    def advance(self, rows: int) -> None:
        self._rows += rows
        self._speed = f"{self._rows / (time.perf_counter() - self._began):,.0f} rows/s"
        self._bar.update(self._task, advance=rows, speed=self._speed)

    def improved(self, objective: float) -> None:
        self._bar.update(self._task, loss=f"loss {objective:.8g}")
        if not self._is_live:  # A log cannot redraw a bar, so it gets a line for each step.
            self._bar.console.print(f"{self._title}  {self._speed}  loss {objective:.8g}", highlight=False)

    def on_start(self, _: object) -> None:
        self._compiling += 1
        self._bar.update(self._task, note="compiling kernels for this machine, once")

    def on_end(self, _: object) -> None:
        self._compiling -= 1
        if not self._compiling:
            self._bar.update(self._task, note="")

"""Runs one contestant in a process of its own, after a warm-up that leaves imports outside the clock."""

import multiprocessing
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, chdir, suppress
from dataclasses import dataclass
from pathlib import Path

from bench.clock import Clock
from bench.objective import Fitted

# A contestant may write files to its working directory, which is temporary.
Contestant = Callable[[Path, Clock], Fitted | None]


@dataclass
class Run:
    seconds: float
    peak_bytes: int | None = None
    timed_out: bool = False
    fitted: Fitted | None = None


def run_apart(contestant: Contestant, path: Path, warm_up_path: Path, cap: float) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "exchange.pickle")
        exchange.write_bytes(pickle.dumps((contestant, path, warm_up_path, cap)))
        command = [sys.executable, "-m", "bench.worker", str(exchange)]
        process = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=sys.stderr)
        if process.returncode == -signal.SIGALRM:
            return Run(cap, timed_out=True)
        process.check_returncode()
        return Run(**pickle.loads(exchange.read_bytes()))


class LastingWorkers(ExitStack):
    """A process for each library, kept from job to job. Its memory figures mean little, as it reuses memory."""

    def __init__(self) -> None:
        super().__init__()
        self._pools: dict[str, ProcessPoolExecutor] = {}

    def run(self, name: str, contestant: Contestant, path: Path, warm_up_path: Path, cap: float) -> Run:
        library = name.split()[0]
        if library not in self._pools:
            self._pools[library] = self.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        outcome = self._pools[library].submit(_run_here, contestant, path, warm_up_path, cap)
        if error := outcome.exception():
            traceback.print_exception(error)
            raise ChildProcessError from error
        return outcome.result()


def _run_here(contestant: Contestant, path: Path, warm_up_path: Path, cap: float) -> Run:
    fitted = None
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        contestant(warm_up_path, Clock())
        clock = Clock(cap)
        with suppress(TimeoutError):
            fitted = contestant(path, clock)
    return Run(clock.seconds, clock.peak_bytes, clock.timed_out, fitted)


def main(exchange: Path) -> None:
    run = _run_here(*pickle.loads(exchange.read_bytes()))
    exchange.write_bytes(pickle.dumps(vars(run)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

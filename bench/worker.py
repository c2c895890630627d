"""Runs one contestant in a process of its own, after a warm-up that leaves imports outside the clock."""

import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir, suppress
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
        exchange.write_bytes(pickle.dumps((contestant, path.resolve(), warm_up_path.resolve(), cap)))
        command = [sys.executable, "-m", "bench.worker", str(exchange)]
        process = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=sys.stderr)
        if process.returncode == -signal.SIGALRM:
            return Run(cap, timed_out=True)
        process.check_returncode()
        return Run(*pickle.loads(exchange.read_bytes()))


def main(exchange: Path) -> None:
    contestant, path, warm_up_path, cap = pickle.loads(exchange.read_bytes())
    fitted = None
    with chdir(exchange.parent):
        contestant(warm_up_path, Clock())
        clock = Clock(cap)
        with suppress(TimeoutError):
            fitted = contestant(path, clock)
    exchange.write_bytes(pickle.dumps((clock.seconds, clock.peak_bytes, clock.timed_out, fitted)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

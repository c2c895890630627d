"""Times the part of a contestant that counts, and measures the resident memory that this part adds."""

import re
import signal
import statistics
import time
from collections.abc import Callable
from pathlib import Path

STEADY_SECONDS = 0.5


class Clock:
    """`with clock:` around the work. After `cap` seconds, the work gets a `TimeoutError`."""

    def __init__(self, cap: float | None = None) -> None:
        self.cap = cap
        self.seconds = 0.0
        self.peak_bytes: int | None = None
        self.timed_out = False
        signal.signal(signal.SIGALRM, self._time_out)

    def __enter__(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's high-water mark.
        self._resident = _status_bytes("VmRSS")
        signal.setitimer(signal.ITIMER_REAL, self.cap or 0)
        self._start = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start
        signal.setitimer(signal.ITIMER_REAL, 0)
        self.peak_bytes = _status_bytes("VmHWM") - self._resident

    def repeat[T](self, work: Callable[[], T]) -> T:
        """The median time of work that is too short to time once. A warm-up, which has no cap, runs once."""
        times = []
        with self:
            while not times or (self.cap and time.perf_counter() - self._start < STEADY_SECONDS):
                start = time.perf_counter()
                result = work()
                times.append(time.perf_counter() - start)
        self.seconds = statistics.median(times)
        return result

    def per_step[T](self, run: Callable[[int], T], steps: int) -> T:
        """The time of one step, from two runs whose set-up cancels."""
        with self:  # Unlike later runs, the first pays for fresh memory.
            run(1)
        peak_bytes = self.peak_bytes
        with self:
            run(1)
        set_up = self.seconds
        with self:
            result = run(1 + steps)
        self.seconds, self.peak_bytes = (self.seconds - set_up) / steps, peak_bytes
        return result

    def _time_out(self, *_: object) -> None:
        self.timed_out = True
        raise TimeoutError


def _status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])

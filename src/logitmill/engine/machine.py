"""What this process may use, and sharing the cores with BLAS."""

import contextlib
import functools
import math
import os
import re
import threading
from collections.abc import Iterator
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from logitmill.errors import Error

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def parse_size(size: Any) -> int:
    """Bytes, from a number or from text such as "512MB" (powers of 1000) or "2GiB" (powers of 1024)."""
    amount = size
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, prefix, binary = match.groups()
        amount = float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
    if isinstance(amount, bool) or not isinstance(amount, Real) or not 1 <= float(amount) < math.inf:
        raise Error(f"memory_limit must be a number of bytes, or a size such as '512MB' or '2GiB', not {size!r}.")
    return int(float(amount))


def format_size(size: float) -> str:
    """Rounded up, in a form that `parse_size` reads."""
    return f"{math.ceil(size / 2**20)}MiB" if size < 10 * 2**30 else f"{math.ceil(size / 2**30)}GiB"


def _read(folder: Path, *names: str) -> list[str]:
    for name in names:
        with contextlib.suppress(OSError):
            return (folder / name).read_text().split()
    return []


@functools.cache
def _cgroup_folders(controller: str) -> list[Path]:
    """This process's control group and those above it, under either version."""
    folders: list[Path] = []
    for line in _read(_MEMBERSHIP.parent, _MEMBERSHIP.name):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            folders += [_CGROUPS / controllers / part for part in (group, *group.parents)]
    return folders


def _memory_caps() -> list[tuple[Path, int]]:
    caps = ((folder, _read(folder, "memory.max", "memory.limit_in_bytes")) for folder in _cgroup_folders("memory"))
    return [(folder, int(cap[0])) for folder, cap in caps if cap and cap[0] != "max" and int(cap[0]) < 1 << 60]


def available_memory() -> int:
    """What the process may still take, from the machine and from its container."""
    import psutil

    available: int = psutil.virtual_memory().available
    for folder, cap in _memory_caps():
        words = _read(folder, "memory.stat")
        counts = dict(zip(words[::2], map(int, words[1::2]), strict=False))
        reclaimable = sum(counts.get(f"total_{key}", counts.get(key, 0)) for key in ("inactive_file", "active_file"))
        used = int((_read(folder, "memory.current", "memory.usage_in_bytes") or ["0"])[0])
        available = min(available, cap - used + reclaimable)
    return max(available, 0)


def is_in_memory(folder: str) -> bool:
    """Whether the files in a folder take RAM, as those in /tmp do on many systems."""
    path, words = Path(folder).resolve(), _read(Path("/proc/self"), "mounts")
    kinds = dict(zip(words[1::6], words[2::6], strict=False))
    return next((kinds[str(each)] for each in (path, *path.parents) if str(each) in kinds), "") in ("tmpfs", "ramfs")


@functools.cache
def _core_quota() -> float:
    quota = math.inf
    for folder in _cgroup_folders("cpu"):
        words = _read(folder, "cpu.max") or _read(folder, "cpu.cfs_quota_us") + _read(folder, "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            quota = min(quota, math.ceil(int(words[0]) / int(words[1])))
    return quota


def thread_count(n_jobs: Any) -> int:
    """As in scikit-learn, -1 is every core and -2 all but one."""
    if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise Error(f"n_jobs must be a number of threads, or None or -1 for every core, not {n_jobs!r}.")
    if n_jobs is not None and int(n_jobs) > 0:
        return int(n_jobs)
    cores = os.process_cpu_count() or 1
    return max(int(min(cores, _core_quota())) + 1 + int(n_jobs or -1), 1)


class _BlasLimit:
    """BLAS's idle threads spin, and would take cores from ours. Its limit is global, so users are counted."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._libraries: list[Any] | None = None
        self._former: list[tuple[Any, int]] = []

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._libraries is None:
                from threadpoolctl import ThreadpoolController

                self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            if not self._users:  # The controller's own `limit` describes each library, which is slow for a small fit.
                self._former = [(library, library.get_num_threads()) for library in self._libraries]
                for library in self._libraries:
                    library.set_num_threads(1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                for library, count in () if self._users else self._former:
                    library.set_num_threads(count)

    def after_fork(self) -> None:
        self._lock = threading.Lock()


single_threaded_blas = _BlasLimit()
os.register_at_fork(after_in_child=single_threaded_blas.after_fork)

"""Runs a job's contestants in turn, and judges their models."""

import os
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CalledProcessError

import pyarrow.parquet as pq

from bench.clock import STEADY_SECONDS
from bench.jobs import OURS, Job
from bench.objective import objective
from bench.worker import LastingWorkers, Run, run_apart
from data_gen import WORKLOADS, generate
from data_gen.shapes import SHAPES, write_shape

SLOW_SECONDS = 20  # A peer slower than this runs once: noise matters little at such a ratio.
MIN_ROWS = 1_000
MIN_CAP_SECONDS = 2  # Short work is repeated, so it needs longer than a multiple of one run.
WARM_UP_SCALE = 0.02


@dataclass
class Result:
    runs: list[Run] = field(default_factory=list)
    objective: float | None = None
    failed: bool = False

    @property
    def seconds(self) -> float:
        return statistics.median(run.seconds for run in self.runs)

    @property
    def peak_bytes(self) -> int:
        return max(run.peak_bytes or 0 for run in self.runs)

    @property
    def passes(self) -> int | None:
        return self.runs[-1].fitted and self.runs[-1].fitted.passes

    @property
    def timed_out(self) -> bool:
        return any(run.timed_out for run in self.runs)


def full_rows(job: Job) -> int:
    return job.rows or (WORKLOADS | SHAPES)[job.workload].rows


def data_file(folder: Path, job: Job, scale: float) -> Path:
    """The job's data at a share of its size, written if it is missing."""
    workload = (WORKLOADS | SHAPES)[job.workload]
    rows = max(MIN_ROWS, round(full_rows(job) * scale))
    path = folder / (f"{job.workload}.parquet" if rows == workload.rows else f"{job.workload}-{rows}.parquet")
    if not path.exists() or pq.read_metadata(path).num_rows != rows:
        print(f"Writing {path}", file=sys.stderr)
        (generate if job.workload in WORKLOADS else write_shape)(job.workload, path, rows=rows)
    return path


def race(
    job: Job,
    names: Sequence[str],
    folder: Path,
    scale: float,
    repeats: int,
    cap: float,
    workers: LastingWorkers | None = None,
) -> dict[str, Result]:
    """Without `workers`, each run has a fresh process."""
    path, warm_up_path = data_file(folder, job, scale), data_file(folder, job, scale * WARM_UP_SCALE)
    _warm_page_cache(path)
    results = {name: Result() for name in names}
    for _ in range(repeats):
        for name, result in results.items():
            is_slow = name != OURS and result.runs and (result.timed_out or result.seconds > SLOW_SECONDS)
            if result.failed or is_slow:
                continue
            limit = cap
            if job.cap_factor and name != OURS and OURS in results and not results[OURS].failed:
                limit = min(cap, max(job.cap_factor * results[OURS].seconds, MIN_CAP_SECONDS))
            if workers and name != OURS:  # Only the fastest peer is reported, so the others need not finish.
                finished = [peer.seconds for other, peer in results.items() if other != OURS and peer.runs]
                limit = min(limit, STEADY_SECONDS + min(finished, default=limit))
            try:
                task = job.contestants[name], path.resolve(), warm_up_path.resolve(), limit
                result.runs.append(workers.run(name, *task) if workers else run_apart(*task))
                print(f"{job.name}: {name}: {result.runs[-1].seconds:.4g} s", file=sys.stderr)
                if not workers:
                    _let_settle(result.runs[-1])
            except CalledProcessError, ChildProcessError:
                result.failed = True
    for result in results.values():
        if not result.failed and (fitted := result.runs[-1].fitted):
            result.objective = objective(path, fitted, job.alpha, job.l1_ratio)
    return results


def _let_settle(run: Run) -> None:
    """A virtual machine hands freed memory back to its host seconds later, which would slow the next contestant."""
    if (gibibytes := (run.peak_bytes or 0) / 2**30) > 0.5:
        time.sleep(2 + 2 * gibibytes)


def _warm_page_cache(path: Path) -> None:
    """Afresh: pages that the system has dropped and read again come back in small pieces, which are slower to read."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        while file.read(2**24):
            pass

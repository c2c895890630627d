"""Results as rows of a Markdown table, and that table's place in a page of the docs."""

import os
import platform
import re
from collections.abc import Callable
from importlib.metadata import distributions
from pathlib import Path

import psutil

from bench.jobs import JOBS, MIB, OURS, Job
from bench.race import Result

HEADER = "| Job | logitmill | Peers | Speed-up (range) | Target | Met |\n| --- | --- | --- | --- | --- | --- |"
PACKAGES = {"dask-glm", "glum", "numba", "numpy", "polars", "pyarrow", "scikit-learn", "statsmodels", "vowpalwabbit"}
EXACT = 1e-6  # How near the optimum a peer must come, relative to it.
OUR_EXACT = 1e-9


def row(job: Job, results: dict[str, Result]) -> str:
    best = lowest_objective(results)
    others = [f"{name}: {describe(result, best)}" for name, result in results.items() if name != OURS]
    speedup = met = ""
    if is_complete(job, results):
        speedup, met = verdict(job, results, best)
    size = f", {job.rows:,} rows" if job.rows else ""
    ours = describe(results[OURS], best) if OURS in results else ""
    cells = [f"`{job.name}`: {job.title}, `{job.workload}`{size}", ours, "<br>".join(others), speedup]
    return f"| {' | '.join([*cells, _target(job), met])} |"


def is_complete(job: Job, results: dict[str, Result]) -> bool:
    """Whether there is a ratio: we and at least one peer ran, and nobody failed."""
    has_both = OURS in results and any(name in results for name in job.peers)
    return has_both and not any(result.failed for result in results.values())


def lowest_objective(results: dict[str, Result]) -> float | None:
    return min((result.objective for result in results.values() if result.objective), default=None)


def fastest_peer(job: Job, results: dict[str, Result]) -> str:
    return min((name for name in job.peers if name in results), key=lambda name: results[name].seconds)


def _main_table(rows: dict[str, str]) -> str:
    return "\n".join([HEADER, *(rows[name] for name in JOBS if name in rows)])


def write(page: Path, rows: dict[str, str], marker: str = "bench", table: Callable[[dict], str] = _main_table) -> None:
    """Replace these jobs' rows between the markers, which are added if the page lacks them."""
    start, end = f"<!-- {marker}:start -->", f"<!-- {marker}:end -->"
    text = page.read_text() if page.exists() else "# Benchmarks\n"
    if start not in text:
        text += f"\n{start}\n{end}\n"
    before, rest = text.split(start)
    old, after = rest.split(end)
    rows = {match[1]: match[0] for match in re.finditer(r"^\| `([^`]+)`.*$", old, re.MULTILINE)} | rows
    page.write_text(f"{before}{start}\n{table(rows)}\n\n{machine()}\n{end}{after}")


def machine() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = named[1] if named else platform.machine()
    versions = {f"{item.name} {item.version}" for item in distributions() if item.name in PACKAGES}
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of {processor}"
        f" with {psutil.virtual_memory().total / 2**30:.0f} GiB of memory."
        f" Python {platform.python_version()}, {', '.join(sorted(versions))}."
    )


def verdict(job: Job, results: dict[str, Result], best: float | None) -> tuple[str, str]:
    ours = results[OURS]
    rival = results[fastest_peer(job, results)]
    speedup = rival.seconds / ours.seconds
    turns = [rival.runs[turn % len(rival.runs)].seconds / run.seconds for turn, run in enumerate(ours.runs)]
    stopped_short = rival.objective is None or _gap(rival, best) > EXACT
    is_bound = stopped_short if rival.timed_out else job.exact_peers and _gap(rival, best) > EXACT
    text = f"{'over ' if is_bound else ''}{speedup:.3g}x"
    if len(turns) > 1:
        text += f" ({min(turns):.3g} to {max(turns):.3g})"
    misses = {
        "speed": speedup < job.speedup or ours.timed_out,
        "passes": job.max_passes and (ours.passes or 0) > job.max_passes,
        "memory": job.memory_limit and ours.peak_bytes > job.memory_limit,
        "objective": (job.exact_peers and _gap(ours, best) > OUR_EXACT)
        or (job.no_worse and _gap(ours, best) > _gap(rival, best)),
    }
    missed = ", ".join(name for name, is_missed in misses.items() if is_missed)
    return text, f"no: {missed}" if missed else "yes"


def _target(job: Job) -> str:
    parts = [
        f"{job.speedup:.2g}x",
        job.max_passes and f"at most {job.max_passes} passes",
        job.memory_limit and "limit held",
        job.no_worse and "no higher objective",
    ]
    return ", ".join(filter(None, parts))


def _gap(result: Result, best: float | None) -> float:
    return result.objective / best - 1 if result.objective and best else 0.0


def describe(result: Result, best: float | None, in_full: bool = True) -> str:
    if result.failed:
        return "failed"
    seconds = f"{result.seconds:.3g} s" if result.seconds >= 0.1 else f"{1000 * result.seconds:.3g} ms"
    gap = _gap(result, best)
    parts = [
        f"unfinished at {seconds}" if result.timed_out else seconds,
        in_full and result.peak_bytes >= MIB and f"{result.peak_bytes // MIB:,} MiB",
        result.passes and f"{result.passes} pass{'es' * (result.passes > 1)}",
        in_full and result.objective and f"objective {result.objective:.9f}" + f" (+{gap:.1e})" * (gap > OUR_EXACT),
        not in_full and gap > OUR_EXACT and f"objective +{gap:.0e}",
    ]
    return ", ".join(filter(None, parts))

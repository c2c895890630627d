"""The matrix as a Markdown table, from the worst ratio to the best."""

import re
from pathlib import Path

from bench import report
from bench.jobs import OURS, Job
from bench.matrix.cells import CELLS
from bench.race import Result, full_rows

HEADER = "| Cell | Rows | logitmill | Fastest peer | Speed-up |\n| --- | --: | --- | --- | --: |"


def row(job: Job, results: dict[str, Result]) -> str:
    best, rival = report.lowest_objective(results), report.fastest_peer(job, results)
    ours, theirs = (report.describe(results[name], best, in_full=False) for name in (OURS, rival))
    speedup, _ = report.verdict(job, results, best)
    return f"| `{job.name}` | {full_rows(job):,} | {ours} | {rival}: {theirs} | {speedup} |"


def sorted_table(rows: dict[str, str]) -> str:
    current = [row for name, row in rows.items() if name in CELLS]
    return "\n".join([HEADER, *sorted(current, key=lambda row: float(re.search(r"(\S+)x \|$", row)[1]))])


def write(page: Path, rows: dict[str, str]) -> None:
    report.write(page, rows, "matrix", sorted_table)

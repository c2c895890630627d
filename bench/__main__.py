"""Run logitmill and its peers side by side, from file to model, and print a Markdown table.

Times are medians. Memory is the most that the timed work added to its process. Objectives are recomputed in
float64, with their relative distance above the job's lowest. "over" marks a lower bound: the fastest peer
had not come within 1e-6 of that.
"""

import argparse
import sys
from pathlib import Path

from bench import report
from bench.jobs import GROUPS, JOBS
from bench.race import race


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    several = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("--data", type=Path, default=Path("data"), help="missing files are written here")
    parser.add_argument("--group", choices=GROUPS, **several)
    parser.add_argument("--only", choices=JOBS, metavar="JOB", help=", ".join(JOBS), **several)
    parser.add_argument("--contestant", help="the start of a name, such as logitmill or glum", **several)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cap", type=float, default=300, help="seconds after which a run is stopped")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--scale", type=float, default=1, help="a share of the rows, for a quick trial")
    output.add_argument("--write", type=Path, metavar="PAGE", help="update the table in this Markdown page")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")

    chosen = {job.name for group in options.group for job in GROUPS[group]} | set(options.only)
    prefixes = tuple(prefix.lower() for prefix in options.contestant or [""])
    rows, failed = [], False
    for job in JOBS.values():
        names = [name for name in job.contestants if name.lower().startswith(prefixes)]
        if not names or (chosen and job.name not in chosen):
            continue
        results = race(job, names, options.data, options.scale, options.repeats, options.cap)
        failed |= any(result.failed for result in results.values())
        rows.append(report.row(job, results))
        if options.write and report.is_complete(job, results):
            report.write(options.write, {job.name: rows[-1]})
    if not rows:
        parser.error("no chosen job has such a contestant")
    print(report.HEADER, *rows, "", report.machine(), sep="\n")
    return int(failed)


sys.exit(main())

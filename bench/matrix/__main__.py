"""Time every feature, interface and shape beside the fastest peer, and print the cells from the worst ratio up.

Each contestant keeps one process for all cells. Short work is repeated, and its median taken.
"""

import argparse
import sys
import time
from fnmatch import fnmatch
from pathlib import Path

from bench import report
from bench.matrix import table
from bench.matrix.cells import CELLS
from bench.race import race
from bench.worker import LastingWorkers
from data_gen import real


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.matrix", description=__doc__)
    parser.add_argument("cells", nargs="*", default=["*"], help="names, or patterns such as 'fit-csv-*'")
    parser.add_argument("--list", action="store_true", help="only print the cells' names")
    parser.add_argument("--data", type=Path, default=Path("data"), help="missing files are written here")
    parser.add_argument("--cap", type=float, default=20, help="seconds after which a run is stopped")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="update these cells in this Markdown page")
    options = parser.parse_args()
    jobs = [job for job in CELLS.values() if any(fnmatch(job.name, pattern) for pattern in options.cells)]
    if not jobs:
        parser.error("no cell has such a name; see --list")
    if options.list:
        print(*(job.name for job in jobs), sep="\n")
        return 0

    rows, failed = {}, False
    with LastingWorkers() as workers:
        for job in jobs:
            if real.is_absent(job.workload):
                print(f"{job.name}: skipped, as its table is not in {real.FOLDER}", file=sys.stderr)
                continue
            began = time.perf_counter()
            results = race(job, list(job.contestants), options.data, 1, 1, options.cap, workers)
            print(f"{job.name}: {time.perf_counter() - began:.0f} s in all", file=sys.stderr)
            if not report.is_complete(job, results):
                failed = True
                continue
            rows[job.name] = table.row(job, results)
            if options.write:
                table.write(options.write, rows)
    print(table.sorted_table(rows), "", report.machine(), sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

"""`python -m data_gen NAME PATH`: write a workload as Parquet, with its true coefficients beside it."""

import argparse
from pathlib import Path

from data_gen import WORKLOADS, generate

parser = argparse.ArgumentParser(prog="python -m data_gen", description=__doc__)
parser.add_argument("name", choices=WORKLOADS)
parser.add_argument("path", type=Path)
parser.add_argument("--rows", type=int, help="default: the size that the benchmarks use")
parser.add_argument("--row-group-rows", type=int)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
if any(count is not None and count < 1 for count in (options.rows, options.row_group_rows)):
    parser.error("--rows and --row-group-rows must be at least 1")
generate(**vars(options))

"""logitmill demo."""

import os
import sys
import tempfile
import time
from typing import Annotated

from typer import Option

from logitmill.terminal import columns


def demo(
    rows: Annotated[int, Option(min=100, help="Rows to generate.")] = 2_000_000,
    width: Annotated[int, Option("--columns", min=1, help="Columns to generate.")] = 12,
    seed: Annotated[int, Option(min=0, help="The seed of the data.")] = 0,
) -> None:
    """Generate a Parquet file from known coefficients, fit it, and compare.

    \b
    logitmill demo --rows 10000000 --columns 28
    """
    from logitmill import LogisticRegression
    from logitmill.synthetic import write_dense

    with tempfile.TemporaryDirectory(prefix="logitmill-demo-") as folder:
        path = os.path.join(folder, "demo.parquet")
        print(f"Writing {rows:,} rows of {width} columns to a temporary Parquet file.", file=sys.stderr)
        truth = write_dense(path, rows, width, seed=seed)
        print("Fitting. The first run on a machine also compiles the kernels.", file=sys.stderr)
        began = time.perf_counter()
        model = LogisticRegression(progress=True).fit(path, "y")
        seconds = time.perf_counter() - began
    pairs = zip(
        ["intercept", *model.terms_], [truth.intercept, *truth.coef], [*model.intercept_, *model.coef_[0]], strict=True
    )
    table = [[name, f"{true:.4f}", f"{fitted:.4f}", f"{fitted - true:+.4f}"] for name, true, fitted in pairs]
    print(*columns([["term", "true", "fitted", "error"], *table]), sep="\n")
    print(f"\n{rows:,} rows in {seconds:.2f} s and {model.n_passes_} passes. The positive class is y = 1.")

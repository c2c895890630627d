"""logitmill demo."""

import json
import os
import sys
import tempfile
import time
from typing import Annotated

from typer import Option

from logitmill.cli import options as shared
from logitmill.terminal import columns


def demo(
    rows: Annotated[int, Option(min=100, metavar="N", help="Rows to generate.")] = 2_000_000,
    width: Annotated[int, Option("--columns", min=1, metavar="N", help="Columns to generate.")] = 12,
    seed: Annotated[int, Option(min=0, metavar="N", help="The seed of the data.")] = 0,
    progress: Annotated[bool, Option(help="Show progress, even in a pipe.")] = True,
    as_json: shared.Json = False,
) -> None:
    """Fit generated data, and compare with the true coefficients.

    \b
    Examples:
      logitmill demo
      logitmill demo --rows 10000000 --columns 28
    """
    from logitmill import LogisticRegression
    from logitmill.synthetic import write_dense

    def tell(news: str) -> None:
        if progress:
            print(news, file=sys.stderr)

    with tempfile.TemporaryDirectory(prefix="logitmill-demo-") as folder:
        path = os.path.join(folder, "demo.parquet")
        tell(f"Writing {rows:,} rows of {width} columns to a temporary Parquet file.")
        truth = write_dense(path, rows, width, seed=seed)
        tell("Fitting. The first run on a machine also compiles the kernels.")
        began = time.perf_counter()
        model = LogisticRegression(progress=progress).fit(path, "y")
        seconds = time.perf_counter() - began
    terms = ["intercept", *model.terms_]
    true, fitted = [truth.intercept, *truth.coef], [*model.intercept_, *model.coef_[0]]
    if as_json:
        effort = {"rows": rows, "seconds": seconds, "n_passes": model.n_passes_}
        print(json.dumps({"terms": terms, "true": true, "fitted": fitted} | effort))
        return
    table = [[term, f"{a:.4f}", f"{b:.4f}", f"{b - a:+.4f}"] for term, a, b in zip(terms, true, fitted, strict=True)]
    print(*columns([["term", "true", "fitted", "error"], *table]), sep="\n")
    print(f"\n{rows:,} rows in {seconds:.2f} s and {model.n_passes_} passes. The positive class is y = 1.")

"""Fit a click log that is larger than the memory that the fit may use, then score it.

python examples/click_log.py --rows 20000000 --memory-limit 256MB
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from logitmill import Features, LogisticRegression

DAYS, SITES, ADS = 10, 200, 5000


def write_day(path: Path, day: int, rows: int) -> None:
    site_effects, ad_effects = (np.random.default_rng(0).normal(0, 0.5, count) for count in (SITES, ADS))
    rng = np.random.default_rng([1, day])
    site, ad, position = rng.integers(SITES, size=rows), rng.zipf(1.3, rows) % ADS, rng.integers(1, 9, rows)
    margin = -1.5 - 0.2 * position + site_effects[site] + ad_effects[ad]
    columns = {
        "impression": day * rows + np.arange(rows),
        "site": pa.array([f"site{k}.example" for k in range(SITES)]).take(site),
        "ad": ad,
        "position": position,
        "clicked": margin > rng.logistic(size=rows),
    }
    pq.write_table(pa.table(columns), path, row_group_size=250_000)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--rows", type=int, default=20_000_000)
parser.add_argument("--memory-limit", default="256MB")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    *earlier_days, last_day = days = [Path(folder, f"day{day}.parquet") for day in range(DAYS)]
    for day, path in enumerate(days):
        write_day(path, day, options.rows // DAYS)

    # The ad is a number that names a level. The impression is an id, and says nothing.
    features = Features(categorical=["ad"], exclude=["impression"])
    model = LogisticRegression(alpha=4, features=features, memory_limit=options.memory_limit)
    model.fit(earlier_days, "clicked")
    print(f"{len(model.terms_):,} terms in {model.n_passes_} passes")
    print(f"position: {model.coef_[0, model.terms_.index('position')]:.3f} (true: -0.2)")
    print(f"AUC on the last day: {model.evaluate(last_day, 'clicked').auc:.3f}")

    scores = Path(folder, "scores.parquet")
    model.predict_to(last_day, scores, keep=["impression"])
    print(pq.read_table(scores).slice(0, 3).to_pylist())

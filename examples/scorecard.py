"""A credit scorecard: bins, coefficients whose signs policy fixes, reason codes and a report.

python examples/scorecard.py --rows 200000 --output scorecard.html
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from logitmill import Features, LogisticRegression
from logitmill.report import write_report


def applications(rows: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    age, debt_ratio, late_payments = rng.uniform(18, 80, rows), rng.beta(2, 5, rows), rng.poisson(0.5, rows)
    enquiries, housing = rng.poisson(2, rows), rng.choice(["own", "rent", "other"], rows)
    margin = -3 + 3 * debt_ratio + 0.6 * late_payments - 0.15 * enquiries + (age < 30) + 0.4 * (housing == "rent")
    columns = {"age": age, "debt_ratio": debt_ratio, "late_payments": late_payments, "enquiries": enquiries}
    return pa.table(columns | {"housing": housing, "default": margin > rng.logistic(size=rows)})


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--rows", type=int, default=200_000)
parser.add_argument("--output", default="scorecard.html")
options = parser.parse_args()
training, test = applications(options.rows, seed=0), applications(options.rows // 4, seed=1)

# More enquiries must never lower the risk, though in this data they seem to. So that coefficient stops at 0.
never_helps = dict.fromkeys(["debt_ratio", "late_payments", "enquiries"], (0, None))
model = LogisticRegression(features=Features(bins={"age": 5}), bounds=never_helps).fit(training, "default")

POINTS_TO_HALVE_THE_ODDS = 20
for term, coefficient in zip(model.terms_, model.coef_[0], strict=True):
    print(f"{term:28}{round(-coefficient * POINTS_TO_HALVE_THE_ODDS / np.log(2)):5} points")

with tempfile.TemporaryDirectory() as folder:
    model.predict_to(test, Path(folder, "scores.parquet"), reasons=2)
    scores = pq.read_table(Path(folder, "scores.parquet")).sort_by([("probability", "descending")])
    print("The riskiest:", scores.slice(0, 1).to_pylist()[0])

write_report(model.evaluate(test, "default"), options.output, title="Default scorecard")
print(f"Wrote {options.output}")

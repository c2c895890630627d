"""Textbook GD and SGD, with their loss curves beside the NumPy baseline's. Run it in a clone.

python -m examples.gradient_descent --rows 200000 --output losses.png
"""

import argparse
import warnings

import numpy as np
from matplotlib.figure import Figure

from bench.numpy_baseline import descend
from logitmill import GD, SGD, ConvergenceWarning, LogisticRegression

RATE, PASSES = 1.0, 30

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--rows", type=int, default=200_000)
parser.add_argument("--output", default="losses.png")
options = parser.parse_args()

rng = np.random.default_rng(0)
X = rng.normal(size=(options.rows, 10))
y = (X @ np.linspace(-1, 1, 10) - 0.5 > rng.logistic(size=options.rows)).astype(float)


def losses(solver: GD | SGD) -> np.ndarray:
    """The mean log-loss at each pass. With tol=0, all passes run."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    model = LogisticRegression(alpha=0, solver=solver, tol=0, max_iter=PASSES).fit(X, y)
    return np.array([step["objective"] for step in model.history_])


curves = {
    "NumPy GD": np.array(descend(X, y, RATE, PASSES + 1).losses[1:]),  # Its first is the loss at zero.
    "GD": losses(GD(learning_rate=RATE)),
    "SGD, 1 row a step": losses(SGD(learning_rate=0.001, batch_size=1)),
    "SGD, 256 rows a step": losses(SGD(learning_rate=0.1, batch_size=256)),
}
optimum = LogisticRegression(alpha=0).fit(X, y).objective_

figure = Figure(layout="constrained")
axes = figure.subplots(subplot_kw={"xlabel": "pass", "ylabel": "log-loss above the optimum", "yscale": "log"})
for name, curve in curves.items():
    axes.plot(range(1, len(curve) + 1), curve - optimum, "o" if name == "NumPy GD" else "-", label=name)
    print(f"{name:22}{curve[-1]:.6f}")
axes.legend()
figure.savefig(options.output)
print(f"{'optimum':22}{optimum:.6f}")
print(f"GD differs from NumPy by {np.abs(curves['GD'] - curves['NumPy GD']).max():.1e}")

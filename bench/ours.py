"""logitmill as a contestant, through its public interface only."""

import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

import logitmill
from bench import settings
from bench.clock import Clock
from bench.loading import feature_names, load_dense
from bench.objective import Fitted


def fit(path: Path, clock: Clock, **options: Any) -> Fitted:
    with clock:
        model = _train(path, **options)
    return _fitted(model)


def fit_on_cluster(path: Path, clock: Clock, **options: Any) -> Fitted:
    return fit(path, clock, client=settings.cluster(), **options)


def gd_step(path: Path, clock: Clock, steps: int, **options: Any) -> Fitted:
    warnings.simplefilter("ignore")  # It stops short of the optimum on purpose.
    options |= {"solver": logitmill.GD(learning_rate=settings.LEARNING_RATE), "tol": 0, "alpha": 0}
    return _fitted(clock.per_step(lambda count: _train(path, max_iter=count, **options), steps))


def sgd_epoch(path: Path, clock: Clock) -> Fitted:
    warnings.simplefilter("ignore")
    return fit(path, clock, solver="sgd", max_iter=1)


def cross_validate(path: Path, clock: Clock) -> Fitted:
    alphas = settings.alpha_path(path)
    model = logitmill.LogisticRegressionCV(alphas=alphas, cv=settings.FOLDS, l1_ratio=1, progress=False)
    with clock:
        model.fit(path, "y")
    return _fitted(model)


def evaluate(path: Path, clock: Clock) -> None:
    model = _train(path)
    with clock:
        metrics = model.evaluate(path, "y")
        _ = metrics.log_loss, metrics.auc


def predict_to(path: Path, clock: Clock) -> None:
    model = _train(path)
    with clock:
        model.predict_to(path, "predictions.parquet")


def fit_arrays(path: Path, clock: Clock) -> Fitted:
    X, y = load_dense(path, "C", float)
    model = clock.repeat(lambda: logitmill.LogisticRegression(progress=False).fit(X, y))
    return Fitted(feature_names(path), model.coef_, model.intercept_, model.n_passes_)


def run_command(clock: Clock, *arguments: str | Path) -> None:
    with clock:
        subprocess.run([Path(sys.executable).with_name("logitmill"), *arguments], check=True, capture_output=True)
    clock.peak_bytes = None  # The work was in another process.


def command_line(path: Path, clock: Clock) -> Fitted:
    run_command(clock, "fit", path, "--label", "y", "--output", "model")
    model = logitmill.load("model")
    return Fitted(list(model.terms_), model.coef_, model.intercept_)


def score_row(path: Path, clock: Clock) -> None:
    model = _train(path)
    row = pq.read_table(path, columns=feature_names(path)).slice(0, 1).to_pylist()[0]
    clock.repeat(lambda: model.predict_proba(row))


def _train(path: Path, **options: Any) -> Any:
    return logitmill.LogisticRegression(progress=False, **options).fit(path, "y")


def _fitted(model: Any) -> Fitted:
    return Fitted(list(model.terms_), model.coef_, model.intercept_, model.n_passes_)

"""logitmill's side of each feature, for data in any form."""

from pathlib import Path
from typing import Any

import logitmill
from bench import settings
from bench.clock import Clock
from bench.matrix.forms import Data
from bench.objective import Fitted
from bench.ours import run_command


def fit(path: Path, clock: Clock, form: str, **options: Any) -> Fitted:
    data = Data(path, form)
    return _fitted(data, clock.repeat(lambda: _train(data, **options)))


def cross_validate(path: Path, clock: Clock, form: str) -> None:
    data, alphas = Data(path, form), settings.alpha_path(path)
    model = logitmill.LogisticRegressionCV(alphas=alphas, cv=settings.FOLDS, l1_ratio=1, progress=False)
    clock.repeat(lambda: model.fit(data.given, data.label))


def predict(path: Path, clock: Clock, form: str) -> None:
    model = _train(data := Data(path, form))
    clock.repeat(lambda: model.predict_proba(data.given))


def evaluate(path: Path, clock: Clock, form: str) -> None:
    model = _train(data := Data(path, form))
    clock.repeat(lambda: model.evaluate(data.given, data.label).log_loss)


def save_and_load(path: Path, clock: Clock, form: str) -> None:
    model = _train(Data(path, form))
    clock.repeat(lambda: (model.save("model"), logitmill.load("model")))


def command(path: Path, clock: Clock, form: str, feature: str) -> Fitted | None:
    data = Data(path, form)
    if feature == "fit":
        run_command(clock, "fit", data.given, "--label", "y", "--output", "model")
        return _fitted(data, logitmill.load("model"))
    _train(data).save("model")
    run_command(clock, feature, "model", data.given, *["--output", "scores.parquet"] * (feature == "predict"))
    Path("scores.parquet").unlink(missing_ok=True)
    return None


def _train(data: Data, **options: Any) -> Any:
    return logitmill.LogisticRegression(progress=False, **options).fit(data.given, data.label)


def _fitted(data: Data, model: Any) -> Fitted:
    terms = data.terms if data.is_matrix else list(model.terms_)
    return Fitted(terms, model.coef_, model.intercept_, getattr(model, "n_passes_", None))

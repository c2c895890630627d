"""The peers' side of each feature, for data in any form. Turning it into their matrix is timed."""

import pickle
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

from bench import settings
from bench.clock import Clock
from bench.matrix.forms import Data
from bench.objective import Fitted
from bench.peers import SCORING_MODEL_ROWS, robust_logit

READ = """
import pickle, sys
import polars
frame = (polars.read_csv if sys.argv[1].endswith(".csv") else polars.read_parquet)(sys.argv[1])
X, y = frame.drop("y").to_numpy(order="c"), frame["y"].to_numpy()
"""
SCORE = READ + "probability = pickle.load(open('model', 'rb')).predict_proba(X)[:, 1]\n"
SCRIPTS = {
    "fit": READ
    + "from sklearn.linear_model import LogisticRegression\n"
    + "with open('model', 'wb') as file: pickle.dump(LogisticRegression(tol=5e-4).fit(X, y), file)",
    "predict": SCORE + "polars.DataFrame({'probability': probability}).write_parquet('scores.parquet')",
    "evaluate": SCORE
    + "from sklearn.metrics import log_loss, roc_auc_score\n"
    + "print(log_loss(y, probability), roc_auc_score(y, probability))",
}


def sklearn(path: Path, clock: Clock, form: str, dtype: type | None = None, **options: Any) -> Fitted:
    from sklearn.linear_model import LogisticRegression

    warnings.simplefilter("ignore")
    data, model = Data(path, form), LogisticRegression(max_iter=1000 if clock.cap else 2, **options)
    clock.repeat(lambda: model.fit(*data.matrix("C", dtype)))
    return Fitted(data.terms, model.coef_, model.intercept_)


def glum(
    path: Path,
    clock: Clock,
    form: str,
    dtype: type | None = None,
    alpha: float = 1,
    errors: bool = False,
    **options: Any,
) -> Fitted:
    from glum import GeneralizedLinearRegressor

    warnings.simplefilter("ignore")
    data = Data(path, form)

    def fit() -> Any:
        X, y = data.categorical_frame() if data.has_strings and not data.is_matrix else data.matrix("F", dtype)
        model = GeneralizedLinearRegressor(family="binomial", alpha=alpha / len(y), **options)
        return model.fit(X, y, store_covariance_matrix=errors)

    model = clock.repeat(fit)
    return Fitted(data.terms, model.coef_, model.intercept_)


def glum_cross_validate(path: Path, clock: Clock, form: str) -> None:
    from glum import GeneralizedLinearRegressorCV

    data, alphas = Data(path, form), settings.alpha_path(path)

    def fit() -> None:
        X, y = data.matrix("F")
        GeneralizedLinearRegressorCV(family="binomial", l1_ratio=1, alphas=alphas / len(y), cv=settings.FOLDS).fit(X, y)

    clock.repeat(fit)


def statsmodels_robust(path: Path, clock: Clock, form: str) -> Fitted:
    data = Data(path, form)
    params = clock.repeat(lambda: robust_logit(*data.matrix("F")))
    return Fitted(data.terms, params[1:], params[:1])


def predict(path: Path, clock: Clock, form: str) -> None:
    model = _scoring_model(data := Data(path, form))
    clock.repeat(lambda: model.predict_proba(data.matrix("F")[0]))


def evaluate(path: Path, clock: Clock, form: str) -> None:
    from sklearn.metrics import log_loss, roc_auc_score

    model = _scoring_model(data := Data(path, form))

    def measure() -> tuple[float, float]:
        X, y = data.matrix("F")
        probability = model.predict_proba(X)
        scores = probability[:, 1] if len(model.classes_) == 2 else probability
        return log_loss(y, scores), roc_auc_score(y, scores, multi_class="ovr")

    clock.repeat(measure)


def save_and_load(path: Path, clock: Clock, form: str) -> None:
    model, file = _scoring_model(Data(path, form)), Path("model")
    clock.repeat(lambda: (file.write_bytes(pickle.dumps(model)), pickle.loads(file.read_bytes())))


def script(path: Path, clock: Clock, form: str, feature: str) -> Fitted | None:
    data, file = Data(path, form), Path("model")
    if feature != "fit":
        file.write_bytes(pickle.dumps(_scoring_model(data)))
    with clock:
        subprocess.run([sys.executable, "-c", SCRIPTS[feature], data.given], check=True, capture_output=True)
    model = pickle.loads(file.read_bytes())
    return Fitted(data.terms, model.coef_, model.intercept_) if feature == "fit" else None


def _scoring_model(data: Data) -> Any:
    from sklearn.linear_model import LogisticRegression

    X, y = data.matrix("F")
    return LogisticRegression(tol=0.01).fit(X[:SCORING_MODEL_ROWS], y[:SCORING_MODEL_ROWS])

"""The peers as contestants. Each imports its library itself, so that a process holds only one."""

import pickle
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench import numpy_baseline, settings
from bench.clock import Clock
from bench.loading import feature_names, load_dense, load_sparse, open_parquet, sparse_terms
from bench.objective import Fitted

SCRIPT = """
import pickle, sys
import pandas
from sklearn.linear_model import LogisticRegression
frame = pandas.read_parquet(sys.argv[1])
with open("model", "wb") as file:
    pickle.dump(LogisticRegression().fit(frame.drop(columns="y"), frame["y"]), file)
"""
VW_CONSTANT = 11_650_396  # The index of Vowpal Wabbit's intercept.
SCORING_MODEL_ROWS = 20_000  # How well a model was trained makes no difference to the time of scoring.


def glum(
    path: Path, clock: Clock, dtype: type = np.float32, alpha: float = 1, errors: bool = False, **options: Any
) -> Fitted:
    from glum import GeneralizedLinearRegressor

    with clock:
        X, y = load_dense(path, "F", dtype)
        model = GeneralizedLinearRegressor(family="binomial", alpha=alpha / len(y), **options)
        model.fit(X, y, store_covariance_matrix=errors)
    return _fitted(path, model)


def glum_cross_validate(path: Path, clock: Clock) -> Fitted:
    from glum import GeneralizedLinearRegressorCV

    with clock:
        X, y = load_dense(path, "F")
        alphas = settings.alpha_path(path) / len(y)
        model = GeneralizedLinearRegressorCV(family="binomial", l1_ratio=1, alphas=alphas, cv=settings.FOLDS)
        model.fit(X, y)
    return _fitted(path, model)


def robust_logit(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """statsmodels' fit with robust errors. The intercept comes first."""
    from statsmodels.discrete.discrete_model import Logit

    X = np.vstack([np.ones(len(y)), X.T]).T
    result = Logit(y, X, check_rank=False, hasconst=True).fit(cov_type="HC0", disp=False)
    _ = result.bse
    return result.params


def statsmodels_robust(path: Path, clock: Clock) -> Fitted:
    with clock:
        params = robust_logit(*load_dense(path, "F"))
    return Fitted(feature_names(path), params[1:], params[:1])


def sklearn(path: Path, clock: Clock, dtype: type = np.float32, **options: Any) -> Fitted:
    from sklearn.linear_model import LogisticRegression

    with clock:  # Given column-major data, it would make a row-major copy.
        model = LogisticRegression(max_iter=1000, **options).fit(*load_dense(path, "C", dtype))
    return _fitted(path, model)


def sklearn_until_cap(path: Path, clock: Clock, solver: str) -> Fitted:
    """A one-hot fit that gives the last coefficients that it tried, if the cap ends it."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.linear_model._linear_loss import LinearModelLoss

    margins_of, latest = LinearModelLoss.weight_intercept_raw, {}

    def remember(loss: Any, coef: np.ndarray, X: Any) -> Any:
        latest.update(coef=coef[:-1].copy(), intercept=coef[-1])
        return margins_of(loss, coef, X)

    warnings.simplefilter("ignore")
    model = LogisticRegression(solver=solver, tol=1e-8, max_iter=100_000 if clock.cap else 1)
    if solver == "liblinear":  # It never returns to Python, so the cap has to end the process.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
    with mock.patch.object(LinearModelLoss, "weight_intercept_raw", remember), suppress(TimeoutError), clock:
        X, y, levels = load_sparse(path, np.float64)
        model.fit(X, y)
        latest.update(coef=model.coef_, intercept=model.intercept_)
    return Fitted(sparse_terms(path, levels), **latest) if latest else None


def sgd_epoch(path: Path, clock: Clock, **options: Any) -> Fitted:
    from sklearn.linear_model import SGDClassifier

    warnings.simplefilter("ignore")
    with clock:
        X, y, levels = _load(path, "C")
        model = SGDClassifier("log_loss", alpha=1 / len(y), max_iter=1, tol=None, random_state=0, **options)
        model.fit(X, y)
    return Fitted(sparse_terms(path, levels), model.coef_, model.intercept_, passes=1)


def vowpal_wabbit_epoch(path: Path, clock: Clock) -> Fitted:
    """It reads its own text format, and is not charged for the conversion."""
    from vowpalwabbit import Workspace

    levels = _write_vowpal_wabbit_text(path, Path("rows.vw"))
    with clock:
        model = Workspace("--data rows.vw --loss_function logistic --bit_precision 22 --quiet")
    terms = sparse_terms(path, levels)
    coef = np.array([model.get_weight_from_name(term, "f") for term in terms])
    return Fitted(terms, coef, np.array([model.get_weight(VW_CONSTANT)]), passes=1)


def dask_glm(path: Path, clock: Clock) -> Fitted:
    import dask.dataframe as dd
    from dask_glm.algorithms import lbfgs
    from scipy.optimize import fmin_l_bfgs_b

    def without_iprint(*given: Any, iprint: int, **options: Any) -> Any:
        """dask-glm 0.4 passes a verbosity that SciPy no longer takes."""
        return fmin_l_bfgs_b(*given, **options)

    settings.cluster()
    with mock.patch("dask_glm.algorithms.fmin_l_bfgs_b", without_iprint), clock:
        frame = dd.read_parquet(path, split_row_groups=True).assign(one=np.float32(1))
        values = frame.astype(np.float32).persist().to_dask_array(lengths=True)
        label = list(frame.columns).index("y")
        X, y = values[:, [column for column in range(values.shape[1]) if column != label]], values[:, label]
        coef = lbfgs(X.persist(), y.persist(), regularizer="l2", lamduh=1.0)
    return Fitted(feature_names(path), coef[:-1], coef[-1:])


def numpy_step(path: Path, clock: Clock, steps: int, order: str) -> Fitted:
    X, y = load_dense(path, order)
    result = clock.per_step(lambda count: numpy_baseline.descend(X, y, settings.LEARNING_RATE, count), steps)
    clock.peak_bytes += X.nbytes
    return Fitted(feature_names(path), result.coef, result.intercept)


def numpy_streamed_step(path: Path, clock: Clock, steps: int) -> Fitted:
    rate = settings.LEARNING_RATE
    result = clock.per_step(lambda count: numpy_baseline.descend_streamed(path, "y", rate, count), steps)
    return Fitted(feature_names(path), result.coef, result.intercept)


def memory_read(path: Path, clock: Clock) -> None:
    from bench import bare_read

    parts = bare_read.split(load_dense(path, "F")[0], pa.cpu_count())
    with ThreadPoolExecutor(len(parts)) as pool:
        clock.repeat(lambda: bare_read.read(parts, pool))
    clock.peak_bytes += parts.nbytes


def sklearn_evaluate(path: Path, clock: Clock) -> None:
    from sklearn.metrics import log_loss, roc_auc_score

    model, levels = _scoring_model(path)
    with clock:
        X, y, _ = _load(path, "F", levels)
        probability = model.predict_proba(X)[:, 1]
        _ = log_loss(y, probability), roc_auc_score(y, probability)


def sklearn_predict_to(path: Path, clock: Clock) -> None:
    model, levels = _scoring_model(path)
    with clock:
        probability = model.predict_proba(_load(path, "F", levels)[0])[:, 1]
        pq.write_table(pa.table({"probability": probability}), "predictions.parquet", use_dictionary=False)


def sklearn_arrays(path: Path, clock: Clock) -> Fitted:
    from sklearn.linear_model import LogisticRegression

    X, y = load_dense(path, "C", float)
    return _fitted(path, clock.repeat(lambda: LogisticRegression().fit(X, y)))


def sklearn_script(path: Path, clock: Clock) -> Fitted:
    with clock:
        subprocess.run([sys.executable, "-c", SCRIPT, path], check=True)
    clock.peak_bytes = None  # The work was in another process.
    return _fitted(path, pickle.loads(Path("model").read_bytes()))


def sklearn_score_row(path: Path, clock: Clock) -> None:
    model, _ = _scoring_model(path)
    row = load_dense(path, "C")[0][:1]
    clock.repeat(lambda: model.predict_proba(row))


def _fitted(path: Path, model: Any) -> Fitted:
    return Fitted(feature_names(path), model.coef_, model.intercept_)


def _load(path: Path, order: str, levels: dict[str, pa.Array] | None = None) -> tuple[Any, np.ndarray, dict]:
    if pa.string() in pq.read_schema(path).types:
        return load_sparse(path, levels=levels)
    return *load_dense(path, order), {}


def _scoring_model(path: Path) -> tuple[Any, dict[str, pa.Array]]:
    from sklearn.linear_model import LogisticRegression

    X, y, levels = _load(path, "F")
    return LogisticRegression(tol=0.01).fit(X[:SCORING_MODEL_ROWS], y[:SCORING_MODEL_ROWS]), levels


def _write_vowpal_wabbit_text(path: Path, destination: Path) -> dict[str, pa.Array]:
    """Returns each string column's levels."""
    found: dict[str, list[pa.Array]] = {}
    with destination.open("wb") as file:
        for batch in open_parquet(path).iter_batches(250_000):
            pieces = [pc.if_else(pc.equal(batch["y"], 1), "1 |f", "-1 |f")]
            for name in feature_names(path):
                is_string = pa.types.is_dictionary(batch[name].type)
                if is_string:
                    found.setdefault(name, []).append(batch[name].dictionary)
                pieces += [f" {name}=" if is_string else f" {name}:", batch[name].cast(pa.string())]
            lines = pc.binary_join_element_wise(*pieces, "\n", "")
            file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
    return {name: pa.chunked_array(chunks).unique() for name, chunks in found.items()}

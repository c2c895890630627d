"""LogisticRegression: the face of the library."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from logitmill.encoding.features import Features
from logitmill.encoding.recipe import MATRIX, Roles
from logitmill.engine.budget import Needs
from logitmill.engine.machine import thread_count
from logitmill.errors import Error, NotFittedError
from logitmill.fitting.fit import fit_model
from logitmill.fitting.learning import Earlier
from logitmill.fitting.session import training
from logitmill.fitting.settings import Settings, checked_number, resolve_limit
from logitmill.inference.limits import check_roles
from logitmill.inputs import checked_roles
from logitmill.kernels.columns import Array
from logitmill.model import Model
from logitmill.objective.sums import row_values
from logitmill.outputs import Path
from logitmill.prediction import Encoded, Resources, applying, by_position, decisions, predict_rows, scan
from logitmill.solvers.options import GD, SGD

if TYPE_CHECKING:
    from logitmill.metrics import Metrics
    from logitmill.summary import Summary


class LogisticRegression:
    """Logistic regression, exact by default, on data of any size.

    The fit minimises, with the intercept unpenalised and coefficients b in the columns' own units:

        sum_i weight_i * logloss_i + alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) / 2 * |b|^2)

    Args:
        alpha: The strength of the penalty: scikit-learn's 1 / C. 0 is maximum likelihood.
        l1_ratio: 0 is ridge, 1 is the lasso.
        fit_intercept: Whether the model has an intercept.
        class_weight: None, "balanced", or a mapping from label to weight.
        warm_start: Whether `fit` starts from the present coefficients.
        solver: "auto" for the exact optimum, or "gd", "sgd", `GD(...)` or `SGD(...)`.
        tol: The distance to the optimum, in standard errors, at which to stop. 0 runs to
            `max_iter` or to rounding.
        max_iter: The most steps, or for SGD, epochs.
        features: Column names, or `Features(...)`. By default, every column with no other role.
        positive: The label whose odds a binary model gives, against all others. By default the last.
        standardize: Whether to penalise per standard deviation. Coefficients stay in own units.
        unpenalized: Columns or terms that the penalty spares.
        bounds: {column or term: (low, high)}, with None for no bound.
        std_errors: "model" or "robust", with alpha=0. Robust errors are clustered when `fit` gets `groups`.
        weight_type: What sample and class weights mean, which standard errors depend on: "frequency"
            (a weight of 3 is the row three times) or "sampling" (survey and downsampling weights).
        firth: Whether to use Firth's bias reduction, with alpha=0. It stays finite under separation.
        memory_limit: Bytes, or a size such as "512MB": the most that a call adds to resident memory.
            By default, half of what is free.
        n_jobs: Threads. By default, one for each core.
        checkpoint: A folder. The same call, run again, continues from it.
        client: A `dask.distributed.Client`.
        progress: Whether to show a progress bar. By default, in a terminal or notebook.
        random_state: The seed of SGD's shuffling.
    """

    _model: Model

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Mapping[Any, float] | str | None = None,
        warm_start: bool = False,
        solver: str | GD | SGD = "auto",
        tol: float = 0.01,
        max_iter: int | None = None,
        features: Sequence[str] | Features | None = None,
        positive: Any = None,
        standardize: bool = False,
        unpenalized: Sequence[str] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        std_errors: str | None = None,
        weight_type: str | None = None,
        firth: bool = False,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        checkpoint: Path | None = None,
        client: Any = None,
        progress: bool | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.features = features
        self.positive = positive
        self.standardize = standardize
        self.unpenalized = unpenalized
        self.bounds = bounds
        self.std_errors = std_errors
        self.weight_type = weight_type
        self.firth = firth
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint
        self.client = client
        self.progress = progress
        self.random_state = random_state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self).__init__.__kwdefaults__ or ()}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            if name not in self.get_params():
                raise Error(f"{type(self).__name__} has no parameter {name!r}.")
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if repr(v) != repr(defaults[k].default))
        return f"{type(self).__name__}({', '.join(changed)})"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        groups: Any = None,
        filter: Any = None,
    ) -> Self:
        """Fit the model to all rows.

        Args:
            X: A path, folder, glob, URI or list of them (Parquet or CSV); an Arrow table, dataset or
                stream; a pandas or Polars frame; a NumPy array; or a SciPy sparse matrix.
            y: The label. Like the next four, it is the name of a column of X, or an array.
            sample_weight: Each row's weight. A weight of 2 is the row twice.
            offset: Added to each row's margin, with no coefficient.
            trials: With it, y counts the successes among this many trials.
            groups: The cluster that each row belongs to.
            filter: A pyarrow expression that rows must satisfy.
        """
        roles = {"label": y, "weight": sample_weight, "offset": offset, "trials": trials, "group": groups}
        return self._fit(X, filter, None, roles)

    def _settings(self) -> Settings:
        return Settings.checked(self.get_params())

    def _fit(self, X: Any, filter: Any, output: Path | None, given: dict[str, Any]) -> Self:
        """`output` is where the model will be saved, which must not be one of the inputs."""
        settings, roles = self._settings(), training_roles(given)
        check_roles(settings, roles)
        earlier = getattr(self, "_model", None) if settings.warm_start else None
        with training(settings, X, roles, filter, output=output) as session:
            self._model, self._inputs = fit_model(session, earlier), tuple(session.data.source.paths)
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> Self:
        """Run one epoch of SGD on these rows, from the present coefficients, whatever `solver` is.

        Levels and means are learned as they come, and the penalty is weighed against all rows so far.
        The first call needs `classes`, unless its rows hold every class.
        """
        settings = self._settings()
        options = settings.solver if isinstance(settings.solver, SGD) else SGD()
        settings = replace(settings, solver=options, max_iter=1, tol=0.0, checkpoint=None)
        roles = training_roles({"label": y, "weight": sample_weight, "offset": offset, "trials": trials})
        if settings.class_weight == "balanced":
            raise Error("class_weight='balanced' needs all the rows at once. Give partial_fit a mapping of weights.")
        model: Model | None = getattr(self, "_model", None)
        labels = None if classes is None else np.asarray(classes).tolist()
        earlier = Earlier(labels)
        if model is not None:
            known = model.classes
            if labels is not None and set(labels) != set(known.values) and not known.one_against_rest:
                raise Error(
                    f"classes={labels!r} is not the same as on the last call, where they were {known.values!r}."
                )
            earlier = Earlier(known.values, model.encoding, known)
            settings = replace(settings, positive=known.values[1] if known.outputs == 1 else None)
            X = by_position(model.encoding, X)[0]
        with training(settings, X, roles, earlier=earlier) as session:
            self._model, self._inputs = (
                fit_model(session, model, is_partial=True),
                tuple(session.data.source.paths),
            )
        return self

    @property
    def _fitted(self) -> Model:
        if not hasattr(self, "_model"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    @property
    def _resources(self) -> Resources:
        return Resources(
            resolve_limit(self.memory_limit), thread_count(self.n_jobs), self.progress or False, self.client
        )

    @property
    def coef_(self) -> Array:
        """[1, terms] for a binary model, and otherwise [classes, terms]."""
        return self._fitted.coef[:, self._fitted.encoding.term_slots]

    @property
    def intercept_(self) -> Array:
        return self._fitted.own_coef[:, 0].copy()

    @property
    def classes_(self) -> Array:
        return self._fitted.classes.to_array()

    @property
    def terms_(self) -> list[str]:
        """The name of each column of `coef_`."""
        return self._fitted.terms

    @property
    def objective_(self) -> float:
        """The objective, divided by the total weight."""
        return self._fitted.record.objective

    @property
    def converged_(self) -> bool:
        return self._fitted.record.converged

    @property
    def n_iter_(self) -> int:
        return self._fitted.record.n_iter

    @property
    def n_passes_(self) -> int:
        """Every read of all rows, whether from the source or from memory."""
        return self._fitted.record.n_passes

    @property
    def history_(self) -> list[dict[str, float]]:
        """For each step: `iteration`, `passes`, `objective`, `distance` in standard errors, and `seconds`."""
        return [dict(vars(step)) for step in self._fitted.record.history]

    @property
    def n_features_in_(self) -> int:
        recipe = self._fitted.encoding.recipe(Roles())
        return recipe.inputs[0].size if recipe.columns == [MATRIX] else len(recipe.columns)

    def _predict(self, X: Any, offset: Any, probabilities: bool, finish: Callable[[Array], Array]) -> Array:
        return predict_rows(
            self._fitted, X, checked_roles(offset=offset).offset, self._resources, probabilities, finish
        )

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The margins: [rows] of log-odds for a binary model, and otherwise [rows, classes]."""
        return self._predict(X, offset, False, lambda margins: margins[0] if len(margins) == 1 else margins.T)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """[rows, classes], in the order of `classes_`. X may also be a dict that holds one row."""
        return self._predict(X, offset, True, np.transpose)

    def predict(self, X: Any, threshold: float = 0.5, *, offset: Any = None) -> Array:
        """The positive class where its probability is above `threshold`. With more classes, the likeliest."""
        classes, threshold = self.classes_, checked_number("threshold", threshold, 1)
        return self._predict(X, offset, True, lambda values: classes[decisions(values, threshold)])

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The weighted share of rows whose class is predicted rightly."""
        model, roles = self._fitted, training_roles({"label": y, "weight": sample_weight, "offset": offset})

        def count(item: Encoded) -> Array:
            batch = item.batch
            right = decisions(row_values(batch, model.encoding.frame, model.coef, True), 0.5) == batch.label
            return np.array(
                [right.sum(), len(right)] if batch.weight is None else [right @ batch.weight, batch.weight.sum()]
            )

        row_bytes = 16 * len(model.classes.values)
        with (
            applying(model, X, roles, self._resources, lambda rows: Needs(0, rows * row_bytes)) as data,
            closing(scan(data, count)) as counts,
        ):
            right, total = sum(counts, np.zeros(2))
        if not total:
            raise Error("There are no labelled rows to score.")
        return float(right / total)

    def predict_to(
        self, X: Any, path: Path, keep: Sequence[str] = (), *, threshold: float = 0.5, offset: Any = None
    ) -> int:
        """Stream predictions to a Parquet file, in row order, and return the number of rows.

        It has the `keep` columns of X, then `probability` (with more than two classes, one
        `probability_<class>` for each), then `prediction`.
        """
        from logitmill.predict_to import predict_to

        keep = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        offset, threshold = checked_roles(offset=offset).offset, checked_number("threshold", threshold, 1)
        return predict_to(
            self._fitted, X, path, keep, offset, threshold, replace(self._resources, progress=self.progress)
        )

    def summary(self, *, base: Any = None, level: float = 0.95) -> "Summary":
        """The coefficients and how the fit went. It prints well, and `.table` is a pyarrow table.

        Args:
            base: For a softmax, the class that the others are measured from.
            level: The coverage of the intervals.
        """
        from logitmill.summary import Summary

        return Summary(self._fitted, base=base, level=level)

    def evaluate(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None, filter: Any = None
    ) -> "Metrics":
        """Streamed, weighted metrics on labelled data: `.log_loss`, `.auc` and the rest."""
        from logitmill.metrics import evaluate

        roles = training_roles({"label": y, "weight": sample_weight, "offset": offset, "trials": trials})
        return evaluate(self._fitted, X, roles, filter, replace(self._resources, progress=self.progress))

    def to_onnx(self) -> Any:
        """An `onnx.ModelProto` that takes the raw columns and gives what `predict_proba` does."""
        from logitmill.export.onnx import to_onnx

        return to_onnx(self._fitted)

    def to_sql(self, dialect: str = "duckdb", *, label: Any = None) -> str:
        """One SQL expression over the raw columns: the probability of `label`, by default the positive class."""
        from logitmill.export.sql import to_sql

        return to_sql(self._fitted, dialect, label)

    def to_json(self) -> str:
        """The encoding and the coefficients, as plain JSON."""
        from logitmill.export.plain import to_json

        return to_json(self._fitted)

    def save(self, path: Path) -> None:
        """Write the model to a file, atomically. `logitmill.load` reads it."""
        self._fitted.save(path, getattr(self, "_inputs", ()))


def training_roles(given: dict[str, Any]) -> Roles:
    if given["label"] is None:
        raise Error("This requires y to be passed, but the target y is None. Give a column's name, or an array.")
    return checked_roles(**given)


def load(path: Path) -> LogisticRegression:
    """Read a model that `save` wrote. Loading runs no code from the file."""
    model = Model.load(path)
    estimator = LogisticRegression(**model.record.settings)
    if model.path is not None:
        from logitmill.estimator_cv import LogisticRegressionCV

        estimator = LogisticRegressionCV(alphas=model.path.alphas.tolist())
        estimator.set_params(**{k: v for k, v in model.record.settings.items() if k in estimator.get_params()})
    estimator._model = model
    return estimator

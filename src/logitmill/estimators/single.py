"""LogisticRegression: its parameters, and the ways to fit it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from logitmill.encoding.features import Features
from logitmill.errors import Error
from logitmill.estimators.fitted import Fitted
from logitmill.fitting.fit import fit_model
from logitmill.fitting.guesses import guesser
from logitmill.inference.limits import check_roles
from logitmill.model.file import load_model
from logitmill.model.parts import Model
from logitmill.outputs import Path
from logitmill.scoring.prediction import by_position, with_offset
from logitmill.solvers.options import GD, SGD
from logitmill.sources.inputs import training_roles
from logitmill.training.learning import Earlier
from logitmill.training.session import training
from logitmill.training.settings import Settings


class LogisticRegression(Fitted):
    """Logistic regression, exact by default, on data of any size.

    The fit minimises, with the intercept unpenalised and coefficients b in the columns' own units:

        sum_i weight_i * logloss_i + alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) / 2 * |b|^2)

    Args:
        alpha: The strength of the penalty: scikit-learn's alpha, or 1 / C. 0 is maximum likelihood.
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
        guess = guesser(settings) if earlier is None else None
        with training(settings, X, roles, filter, output=output, guess=guess) as session:
            self._adopt(fit_model(session, earlier), session.data.source.paths)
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
            roles = with_offset(model, roles)
            if labels is not None and set(labels) != set(known.values) and not known.one_against_rest:
                raise Error(
                    f"classes={labels!r} is not the same as on the last call, where they were {known.values!r}."
                )
            earlier = Earlier(known.values, model.encoding, known, model.settled_types)
            settings = replace(settings, positive=known.values[1] if known.outputs == 1 else None)
            X = by_position(model.encoding, X)[0]
        with training(settings, X, roles, earlier=earlier) as session:
            self._adopt(fit_model(session, model, is_partial=True), session.data.source.paths)
        return self


def load(path: Path) -> LogisticRegression:
    """Read a model that `save` wrote. Loading runs no code from the file."""
    model = load_model(path)
    estimator = LogisticRegression(**model.record.settings)
    if model.path is not None:
        from logitmill.estimators.cross_validated import LogisticRegressionCV

        estimator = LogisticRegressionCV(alphas=model.path.alphas.tolist())
        estimator.set_params(**{k: v for k, v in model.record.settings.items() if k in estimator.get_params()})
    estimator._adopt(model)
    return estimator

"""What a fitted estimator offers: its attributes, predictions, summary and exports."""

from __future__ import annotations  # `inspect.signature` would look for what only type checkers import.

import html
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from logitmill.cluster.connection import checked_client
from logitmill.encoding.recipe import MATRIX, Roles
from logitmill.engine.budget import Needs
from logitmill.engine.machine import thread_count
from logitmill.errors import Error, not_fitted
from logitmill.estimators.conventions import Conventions
from logitmill.kernels.columns import Array
from logitmill.model import file as model_file
from logitmill.model.parts import Model
from logitmill.objective.sums import row_values
from logitmill.outputs import Path
from logitmill.scoring.encoder import Encoded
from logitmill.scoring.prediction import Resources, applying, decisions, predict_rows, scan
from logitmill.sources.inputs import checked_roles, training_roles
from logitmill.training.settings import checked_count, checked_number, resolve_limit

if TYPE_CHECKING:
    from logitmill.estimators.single_row import SingleRows
    from logitmill.metrics import Metrics
    from logitmill.summary.table import Summary


def _by_row(margins: Array) -> Array:
    return np.asarray(margins[0] if len(margins) == 1 else margins.T)


def _log_probabilities(margins: Array) -> Array:
    """From the margins, because a probability underflows long before its logarithm does."""
    if len(margins) == 1:
        return np.asarray(-np.logaddexp(0, margins.T * [1, -1]))
    shifted = margins - margins.max(axis=0)
    return np.asarray((shifted - np.logaddexp.reduce(shifted, axis=0)).T)


def _read_only(array: Array) -> Array:
    """It is a copy, so a change to it would silently do nothing."""
    array.flags.writeable = False
    return array


class Fitted(Conventions):
    """The base of the estimators, which add the ways to fit."""

    memory_limit: int | str | None
    n_jobs: int | None
    client: Any
    progress: bool | None

    def _adopt(self, model: Model, inputs: Sequence[str] = ()) -> None:
        """`inputs` are the files that it was fitted to, which `save` will not overwrite."""
        self._model, self._inputs = model, tuple(inputs)
        vars(self).pop("_single_rows", None)

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        """The model travels as its file does, so a pickle holds no caches and outlasts this release."""
        state = super().__getstate__()
        state.pop("_single_rows", None)
        return state | {"_model": model_file.to_bytes(self._model)} if "_model" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_model" in state:
            self._model = model_file.from_bytes(state["_model"])

    def _repr_html_(self) -> str:
        title = f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(repr(self))}</pre>'
        if not self.__sklearn_is_fitted__():
            return f"{title}<p>Not fitted.</p>"
        return f"{title}<details><summary>Fitted</summary>{self.summary()._repr_html_()}</details>"

    @property
    def _fitted(self) -> Model:
        if "_model" not in vars(self):
            raise not_fitted(type(self).__name__)
        return self._model

    @property
    def _resources(self) -> Resources:
        return Resources(resolve_limit(self.memory_limit), thread_count(self.n_jobs), self.progress or False)

    @property
    def _job_resources(self) -> Resources:
        """For the calls that return no rows, and so can run on a cluster."""
        client = checked_client(self.client)
        return Resources(resolve_limit(self.memory_limit, client), thread_count(self.n_jobs), self.progress, client)

    @property
    def coef_(self) -> Array:
        """[1, terms] for a binary model, and otherwise [classes, terms]."""
        return _read_only(self._fitted.coef[:, self._fitted.encoding.term_slots])

    @property
    def intercept_(self) -> Array:
        return _read_only(self._fitted.own_coef[:, 0].copy())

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

    @property
    def feature_names_in_(self) -> Array:
        """The columns in use. A model that was fitted on an array has none."""
        columns = self._fitted.encoding.recipe(Roles()).columns
        if columns == [MATRIX]:
            raise AttributeError("The model was fitted on data without column names, so it has no feature_names_in_.")
        return np.array(columns, object)

    @cached_property
    def _single_rows(self) -> SingleRows:
        from logitmill.estimators.single_row import SingleRows

        return SingleRows(self._fitted, resolve_limit(self.memory_limit))

    def _threshold(self, threshold: Any) -> float:
        if threshold != 0.5 and self._fitted.classes.outputs > 1:
            raise Error("A threshold needs a binary model. With more classes, the likeliest is predicted.")
        return checked_number("threshold", threshold, 1)

    def _predict(self, X: Any, offset: Any, probabilities: bool, finish: Callable[[Array], Array]) -> Array:
        if type(X) is dict or (type(X) is np.ndarray and X.shape[:-1] == (1,) and X.dtype.kind in "biuf"):
            values = self._single_rows.values(X, offset, probabilities)
            if values is not None:
                return finish(np.array(values)[:, None])
        model, offset = self._fitted, checked_roles(offset=offset).offset
        return predict_rows(model, X, offset, self._resources, probabilities, finish)

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The margins: [rows] of log-odds for a binary model, and otherwise [rows, classes]."""
        return self._predict(X, offset, False, _by_row)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The logarithms of `predict_proba`, finite even where a probability rounds to 0."""
        return self._predict(X, offset, False, _log_probabilities)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """[rows, classes], in the order of `classes_`. X may also be a dict that holds one row."""
        return self._predict(X, offset, True, np.ndarray.transpose)

    def predict(self, X: Any, threshold: float = 0.5, *, offset: Any = None) -> Array:
        """The positive class where its probability is above `threshold`. With more classes, the likeliest."""
        classes, threshold = self.classes_, self._threshold(threshold)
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
        self,
        X: Any,
        path: Path,
        keep: Sequence[str] = (),
        reasons: int = 0,
        *,
        threshold: float = 0.5,
        offset: Any = None,
    ) -> int:
        """Stream predictions to a Parquet file, in row order, and return the number of rows.

        It has the `keep` columns of X, then `probability` (with more than two classes, one
        `probability_<class>` for each), then `prediction`. With a client, `path` is a folder
        with one file for each shard.

        `reasons=N` adds `reason_1`, `contribution_1` and so on: the N columns (or all, if there are
        fewer) whose contributions to the row's margin are largest in size. A contribution is the sum,
        over the column's terms, of coef * (value - its training mean). With more than two classes,
        the margin is that of the predicted class.
        """
        from logitmill.scoring.predict_to import predict_to

        keep = [keep] if isinstance(keep, str) else list(dict.fromkeys(() if keep is None else keep))
        offset, threshold = checked_roles(offset=offset).offset, self._threshold(threshold)
        reasons = checked_count("reasons", reasons)
        return predict_to(self._fitted, X, path, keep, reasons, offset, threshold, self._job_resources)

    def summary(self, *, base: Any = None, level: float = 0.95) -> Summary:
        """The coefficients and how the fit went. It prints well, and `.table` is a pyarrow table.

        Args:
            base: For a softmax, the class that the others are measured from.
            level: The coverage of the intervals.
        """
        from logitmill.summary.table import Summary

        return Summary(self._fitted, base=base, level=level)

    def evaluate(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None, filter: Any = None
    ) -> Metrics:
        """Streamed, weighted metrics on labelled data: `.log_loss`, `.auc` and the rest."""
        from logitmill.metrics import evaluate

        roles = training_roles({"label": y, "weight": sample_weight, "offset": offset, "trials": trials})
        return evaluate(self._fitted, X, roles, filter, self._job_resources)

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
        model_file.save_model(self._fitted, path, self._inputs)

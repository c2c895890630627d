"""LogisticRegressionCV: choose the penalty by cross-validation, and refit."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from logitmill.encoding.features import Features
from logitmill.encoding.recipe import Roles
from logitmill.engine.journal import digest
from logitmill.errors import Error, no_such_column
from logitmill.estimators.single import LogisticRegression
from logitmill.fitting import folds
from logitmill.fitting.folds import Holdout, Splits, TimeFolds
from logitmill.fitting.holdout import holdout_losses
from logitmill.fitting.path import fit_path
from logitmill.kernels.columns import Array
from logitmill.model.parts import PenaltyPath
from logitmill.outputs import Path
from logitmill.sources.csv import CSV
from logitmill.sources.inputs import training_roles
from logitmill.sources.opening import is_path, may_hold_credentials
from logitmill.training.session import Session, training
from logitmill.training.settings import Settings, checked_number


class LogisticRegressionCV(LogisticRegression):
    """Logistic regression whose `alpha` has the least log-loss on held-out rows.

    All folds and all alphas share their passes over the data, and one encoding. The other
    parameters are those of `LogisticRegression`.

    Args:
        alphas: The candidates, or how many to put on an automatic grid.
        cv: A number of folds (by `groups` if `fit` gets them, and otherwise by row position, seeded by
            `random_state`), `TimeFolds(column, n)` or `Holdout(data)`. For data in memory, also a
            scikit-learn splitter or a list of (train, test) indices.
        one_standard_error: Take the largest alpha whose score is within a standard error of the best.
    """

    def __init__(
        self,
        *,
        alphas: int | Sequence[float] = 30,
        cv: Any = 5,
        one_standard_error: bool = False,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Mapping[Any, float] | str | None = None,
        solver: str = "auto",
        tol: float = 0.01,
        max_iter: int | None = None,
        features: Sequence[str] | Features | None = None,
        positive: Any = None,
        standardize: bool = False,
        unpenalized: Sequence[str] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        checkpoint: Path | None = None,
        client: Any = None,
        progress: bool | None = None,
        random_state: int | None = 0,
    ) -> None:
        vars(self).update({name: value for name, value in locals().items() if name != "self"})

    alphas: int | Sequence[float]
    cv: Any
    one_standard_error: bool

    def _shareable_params(self) -> dict[str, Any]:
        params = super()._shareable_params()
        if isinstance(self.cv, Holdout) and may_hold_credentials(self.cv.data):
            params["cv"] = replace(self.cv, data=None)
        return params

    def _settings(self) -> Settings:
        settings = Settings.checked(LogisticRegression().get_params() | self.get_params())
        if settings.solver is not None:
            raise Error("Cross-validation solves each fit exactly, so it needs solver='auto'.")
        if not (isinstance(self.cv, TimeFolds | Holdout | Iterable) or hasattr(self.cv, "split")) or isinstance(
            self.cv, str
        ):
            folds.check_fold_count(self.cv, 2)
        if isinstance(self.cv, Holdout) and self.cv.data is None:
            raise Error("cv is a Holdout with no data. A pickle leaves out what may hold keys, so set it again.")
        self._alphas()
        return settings

    def _alphas(self) -> Array | int:
        if isinstance(self.alphas, Integral) and int(self.alphas) >= 1:
            return int(self.alphas)
        if not isinstance(self.alphas, Iterable) or not (
            alphas := [checked_number("Each of alphas", a) for a in self.alphas]
        ):
            raise Error(f"alphas must be a list of penalties, or the number of them on a grid, not {self.alphas!r}.")
        return np.unique(alphas)[::-1]

    def _index_pairs(self, X: Any, roles: Roles) -> list[tuple[Any, Any]] | None:
        if isinstance(self.cv, Integral | TimeFolds | Holdout):
            return None
        if not hasattr(self.cv, "split"):
            pairs = list(self.cv)
            if not all(isinstance(pair, Sized) and len(pair) == 2 for pair in pairs):
                raise Error("A list given as cv must hold pairs of (train, test) indices, one for each of the folds.")
            return pairs
        if is_path(X) or isinstance(X, CSV):
            raise Error("A splitter needs the data in memory. For files, set cv to a number, TimeFolds or Holdout.")
        for name in roles.columns:
            if name not in (names := list(getattr(X, "column_names", getattr(X, "columns", ())))):
                raise no_such_column(name, map(str, names), "the data")
        y, groups = (X[role] if isinstance(role, str) else role for role in (roles.label, roles.group))
        given = {} if groups is None else {"groups": np.asarray(groups)}
        return list(self.cv.split(np.empty((len(y), 0)), np.asarray(y), **given))

    def _splits(self, session: Session, pairs: list[tuple[Any, Any]] | None) -> Splits | None:
        if pairs is not None:
            return folds.listed_folds(pairs, session.data.source.rows)
        if isinstance(self.cv, TimeFolds):
            return folds.time_folds(self.cv, session.learned)
        if isinstance(self.cv, Holdout):
            return None
        return folds.k_folds(int(self.cv), session.settings.random_state, session.learned)

    def _fit(self, X: Any, filter: Any, output: Path | None, given: dict[str, Any]) -> Self:
        settings, roles, cv = self._settings(), training_roles(given), self.cv
        roles = replace(roles, time=cv.column) if isinstance(cv, TimeFolds) else roles
        pairs, alphas = self._index_pairs(X, roles), self._alphas()
        count = len(pairs) if pairs is not None else 1 if isinstance(cv, Holdout) else getattr(cv, "n", cv)
        if count < 1 + self.one_standard_error:
            raise Error(f"cv gives {count} folds. It needs one, and one_standard_error needs two.")
        if isinstance(cv, Integral) and isinstance(roles.group, np.ndarray) and len(np.unique(roles.group)) < count:
            raise Error(f"cv asks for {count} folds, but there are only {len(np.unique(roles.group))} groups.")
        kind = (
            digest(np.asarray(side) for pair in pairs for side in pair)
            if pairs
            else "Holdout"
            if isinstance(cv, Holdout)
            else cv
        )
        identity = {
            "alphas": repr(np.asarray(alphas).tolist()),
            "cv": repr(kind),
            "random_state": repr(settings.random_state),
        }
        with training(settings, X, roles, filter, identity=identity, output=output) as session:
            holdout = partial(holdout_losses, session, cv) if isinstance(cv, Holdout) else None
            if holdout is not None:
                holdout(None)
            model = fit_path(session, alphas, self._splits(session, pairs), holdout, self.one_standard_error)
            self._adopt(model, session.data.source.paths)
        return self

    @property
    def partial_fit(self) -> Any:
        raise AttributeError("LogisticRegressionCV has no partial_fit.")

    @property
    def _fitted_path(self) -> PenaltyPath:
        assert self._fitted.path is not None
        return self._fitted.path

    @property
    def alpha_(self) -> float:
        return float(self._fitted.record.settings["alpha"])

    @property
    def alphas_(self) -> Array:
        """The candidates, from the largest."""
        return self._fitted_path.alphas

    @property
    def coef_path_(self) -> Array:
        """[alphas, *coef_.shape]: the fit to all rows at each alpha."""
        slots = self._fitted.encoding.term_slots
        return self._fitted_path.coef[:, :, slots]

    @property
    def intercept_path_(self) -> Array:
        return self._fitted.encoding.to_own_units(self._fitted_path.coef)[:, :, 0]

    @property
    def cv_scores_(self) -> Array:
        """[alphas, folds]: the weighted mean log-loss of each fold's test rows. Lower is better."""
        return self._fitted_path.scores

"""Exact logistic regression for data larger than memory."""

import importlib
from typing import TYPE_CHECKING, Any

from logitmill.errors import ConvergenceWarning, DataWarning, Error, NotFittedError

if TYPE_CHECKING:
    from logitmill.encoding.features import Features
    from logitmill.estimators.cross_validated import LogisticRegressionCV
    from logitmill.estimators.single import LogisticRegression, load
    from logitmill.fitting.folds import Holdout, TimeFolds
    from logitmill.solvers.options import GD, SGD
    from logitmill.sources.csv import CSV

__version__ = "0.1.0"
__all__ = [
    "CSV",
    "GD",
    "SGD",
    "ConvergenceWarning",
    "DataWarning",
    "Error",
    "Features",
    "Holdout",
    "LogisticRegression",
    "LogisticRegressionCV",
    "NotFittedError",
    "TimeFolds",
    "load",
]

# Imported on first use, so that `logitmill --help` does not wait for Numba.
_HOMES = {
    "CSV": "sources.csv",
    "Features": "encoding.features",
    "GD": "solvers.options",
    "LogisticRegression": "estimators.single",
    "LogisticRegressionCV": "estimators.cross_validated",
    "Holdout": "fitting.folds",
    "SGD": "solvers.options",
    "TimeFolds": "fitting.folds",
    "load": "estimators.single",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'logitmill' has no attribute {name!r}")
    return getattr(importlib.import_module(f"logitmill.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

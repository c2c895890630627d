"""A fit's settings, checked before any data is read."""

import functools
import math
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from logitmill.cluster.connection import checked_client, worker_limit
from logitmill.encoding.features import Features
from logitmill.engine.machine import available_memory, parse_size, thread_count
from logitmill.errors import Error, listed
from logitmill.solvers.options import GD, SGD
from logitmill.training.migration import SOLVER_ADVICE, THEIR_SOLVERS

NO_EFFECT_ON_RESULT = ("max_iter", "memory_limit", "n_jobs", "checkpoint", "client", "progress", "warm_start")
_MEMORY_READINGS_PER_SECOND = 20
_ALL = Features()


@functools.lru_cache(maxsize=1)
def _available_at(_moment: int) -> int:
    """Asking takes a good part of a small fit, so calls in quick succession share one answer."""
    return available_memory()


def resolve_limit(memory_limit: Any, client: Any = None) -> int:
    if memory_limit is not None:
        return parse_size(memory_limit)
    return worker_limit(client) or _available_at(int(time.monotonic() * _MEMORY_READINGS_PER_SECOND)) // 2


def checked_number(name: str, value: Any, highest: float = math.inf) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, (float, Real))
        or not (0 <= float(value) <= highest)
        or math.isinf(value)
    ):
        rule = "0 or more" if highest == math.inf else f"from 0 to {highest:g}"
        raise Error(f"{name} must be a finite number, {rule}, not {value!r}.")
    return float(value)


def checked_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 0:
        raise Error(f"{name} must be a whole number, 0 or more, not {value!r}.")
    return int(value)


def _solver(solver: Any) -> GD | SGD | None:
    if isinstance(solver, GD | SGD):
        return solver
    if solver in THEIR_SOLVERS:
        raise Error(f"For scikit-learn's solver={solver!r}, {SOLVER_ADVICE}.")
    if solver not in ("auto", "gd", "sgd"):
        raise Error(f"solver must be 'auto', 'gd', 'sgd', GD(...) or SGD(...), not {solver!r}.")
    return GD() if solver == "gd" else SGD() if solver == "sgd" else None


def _bounds(bounds: Any) -> dict[str, tuple[float, float]]:
    if bounds is not None and not isinstance(bounds, Mapping):
        raise Error(f"bounds must map names to (low, high), not {bounds!r}.")
    checked = {}
    for name, ends in (bounds or {}).items():
        try:
            low, high = (
                float(open_end if end is None else end) for end, open_end in zip(ends, ("-inf", "inf"), strict=True)
            )
        except TypeError, ValueError:
            raise Error(f"The bounds of {name!r} must be (low, high), with None for no bound, not {ends!r}.") from None
        if not (low <= high and low < math.inf and high > -math.inf):
            raise Error(f"The bounds of {name!r} cross: no number is at least {low:g} and at most {high:g}.")
        checked[str(name)] = low, high
    return checked


def _class_weight(class_weight: Any) -> Any:
    if isinstance(class_weight, Mapping):
        return {
            label: checked_number(f"The class_weight of {label!r}", weight) for label, weight in class_weight.items()
        }
    if class_weight is not None and not (isinstance(class_weight, str) and class_weight == "balanced"):
        raise Error(f"class_weight must be None, 'balanced' or a mapping from label to weight, not {class_weight!r}.")
    return class_weight


def _names(name: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, Iterable | None):
        raise Error(f"{name} must be a list of names, not {value!r}.")
    return (value,) if isinstance(value, str) else tuple(map(str, () if value is None else value))


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise Error(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _choice(name: str, value: Any, *choices: str) -> str | None:
    if value is not None and not (isinstance(value, str) and value in choices):
        raise Error(f"{name} must be {' or '.join(map(repr, choices))}, or None, not {value!r}.")
    return value


def _seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes((random_state or np.random.default_rng()).bytes(4))
    if not isinstance(random_state, Integral) or random_state < 0:
        raise Error(f"random_state must be a whole number, 0 or more, or None, not {random_state!r}.")
    return int(random_state)


@dataclass(frozen=True)
class Settings:
    alpha: float
    l1_ratio: float
    fit_intercept: bool
    class_weight: Any
    warm_start: bool
    solver: GD | SGD | None  # None is "auto".
    tol: float
    max_iter: int | None
    features: Features
    positive: Any
    standardize: bool
    unpenalized: tuple[str, ...]
    bounds: dict[str, tuple[float, float]]
    std_errors: str | None
    weight_type: str | None
    firth: bool
    memory_limit: int
    n_jobs: int
    checkpoint: Any
    client: Any
    progress: bool | None
    random_state: int

    def __post_init__(self) -> None:
        """Standard errors and Firth's correction hold only at an exact optimum that nothing else restrains."""
        if self.client is not None and isinstance(self.solver, SGD):
            raise Error(
                "SGD (solver='sgd', or partial_fit) takes rows one after another, so it cannot use a client. "
                "Use fit with solver='auto', which needs only a few passes."
            )
        if self.std_errors is None and not self.firth:
            return
        option = "firth" if self.firth else "std_errors"
        if self.alpha:
            why = (
                "two penalties would mix"
                if self.firth
                else "a penalty biases the estimates, so intervals would mislead"
            )
            other = "" if self.firth else " (with firth=True if the classes are separated)"
            raise Error(f"{option} needs alpha=0, and alpha is {self.alpha:g}: {why}. Set alpha=0{other}.")
        if bounded := [name for name, ends in self.bounds.items() if np.isfinite(ends).any()]:
            raise Error(
                f"{option} cannot go with bounds, here on {listed(bounded)}: the theory fails for an estimate that "
                "rests on one. Fit without bounds, and exclude the terms that they held at zero."
            )
        if self.solver is not None:
            raise Error(f"{option} needs the exact optimum, so it needs fit with solver='auto'.")
        if self.firth and self.std_errors == "robust":
            raise Error(
                "std_errors='robust' cannot go with firth: where classes are separated, the residuals vanish and "
                "robust errors are far too small. Use std_errors='model'."
            )

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Settings:
        max_iter, features = given["max_iter"], given["features"]
        if not isinstance(given["checkpoint"], str | os.PathLike | None):
            raise Error(f"checkpoint must be the path of a folder, not {given['checkpoint']!r}.")
        if max_iter is not None and (isinstance(max_iter, bool) or not isinstance(max_iter, Integral) or max_iter < 1):
            raise Error(f"max_iter must be a whole number, 1 or more, or None, not {max_iter!r}.")
        return cls(
            alpha=checked_number("alpha", given["alpha"]),
            l1_ratio=checked_number("l1_ratio", given["l1_ratio"], 1),
            fit_intercept=_flag("fit_intercept", given["fit_intercept"]),
            class_weight=_class_weight(given["class_weight"]),
            warm_start=_flag("warm_start", given["warm_start"]),
            solver=_solver(given["solver"]),
            tol=checked_number("tol", given["tol"]),
            max_iter=None if max_iter is None else int(max_iter),
            features=features if isinstance(features, Features) else _ALL if features is None else Features(features),
            positive=given["positive"].item() if isinstance(given["positive"], np.generic) else given["positive"],
            standardize=_flag("standardize", given["standardize"]),
            unpenalized=_names("unpenalized", given["unpenalized"]),
            bounds=_bounds(given["bounds"]),
            std_errors=_choice("std_errors", given["std_errors"], "model", "robust"),
            weight_type=_choice("weight_type", given["weight_type"], "frequency", "sampling"),
            firth=_flag("firth", given["firth"]),
            memory_limit=resolve_limit(given["memory_limit"], given["client"]),
            n_jobs=thread_count(given["n_jobs"]),
            checkpoint=given["checkpoint"],
            client=checked_client(given["client"]),
            progress=given["progress"],
            random_state=_seed(given["random_state"]),
        )

    def parameters(self) -> dict[str, Any]:
        """The estimator's parameters that bear on the result, in a form that it accepts again."""
        return {name: value for name, value in vars(self).items() if name not in NO_EFFECT_ON_RESULT} | {
            "solver": self.solver or "auto"
        }

    def identity(self) -> dict[str, str]:
        """What a checkpoint must share with a fit in order to continue it."""
        is_seeded = isinstance(self.solver, SGD)
        return {name: repr(value) for name, value in self.parameters().items() if is_seeded or name != "random_state"}

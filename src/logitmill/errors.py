"""The errors and warnings that users see."""

import functools
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any


class Error(ValueError):
    """Something is wrong with the data or the settings. The message says what, and where."""


class NotFittedError(Error, AttributeError):
    """A model was used before it was fitted."""


class LogitmillWarning(UserWarning):
    """The base of all of logitmill's warnings."""


class DataWarning(LogitmillWarning):
    """The data was usable, but may not be what was meant."""


class ConvergenceWarning(LogitmillWarning):
    """A fit stopped short of the optimum."""


class DataConversionWarning(UserWarning):
    """The data had to change its shape to be used."""


def _join(ours: type, theirs: type) -> Any:
    members = {"__module__": __name__, "__reduce__": lambda raised: (ours, raised.args)}
    return type(ours.__name__, (ours, theirs), members)


_joined: Callable[[type, type], Any] = functools.cache(_join)


def _also_theirs[Raised: Exception](kind: type[Raised]) -> type[Raised]:
    """Where scikit-learn is in use, code that catches or filters its type of this name gets ours too."""
    theirs = getattr(sys.modules.get("sklearn.exceptions"), kind.__name__, None)
    return kind if theirs is None else _joined(kind, theirs)


def not_fitted(estimator: str) -> NotFittedError:
    return _also_theirs(NotFittedError)(f"This {estimator} is not fitted yet. Call fit first.")


_is_quiet = ContextVar("is_quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back our warnings on this thread. The warnings module's own filters act on every thread."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the line that called into the package."""
    if _is_quiet.get():
        return
    package, frame, level = str(Path(__file__).parent), sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, _also_theirs(category), stacklevel=level)


def listed(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values. repr keeps control characters out of the terminal."""
    values = list(values)
    shown = ", ".join(repr(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """The known names that look most like a mistyped one."""
    import difflib

    by_folded = {other.casefold(): other for other in known}
    return [by_folded[match] for match in difflib.get_close_matches(name.casefold(), by_folded, 5, 0.0)]


def no_such_column(name: str, known: Iterable[str], where: str) -> Error:
    return Error(
        f"{where[:1].upper()}{where[1:]} has no column {name!r}. The nearest names are {listed(nearest(name, known))}."
    )


def needs_extra(purpose: str, extra: str) -> Error:
    return Error(f"{purpose} needs the {extra!r} extra. In a clone of logitmill, run: pip install '.[{extra}]'")

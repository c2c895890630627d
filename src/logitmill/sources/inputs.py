"""Open what the user passed as X, together with the columns or arrays that go with it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.classes import Classes
from logitmill.encoding.extract import extract
from logitmill.encoding.recipe import Recipe, Roles, natural_kind
from logitmill.encoding.rows import Chunk, Rows
from logitmill.errors import DataConversionWarning, Error, no_such_column, warn
from logitmill.sources.base import Source, Wanted
from logitmill.sources.filters import RowFilter
from logitmill.sources.memory import as_column, by_columns_if_small, column_type
from logitmill.sources.opening import open_source

# How the names of types start. Each can stand for those before it, and text for them all.
_WIDENING = ("null", "bool", "uint", "int", "halffloat", "float", "decimal", "double", "date", "timestamp", "")


def _role_values(role: str, given: Any) -> Any:
    if given is None or isinstance(given, str):
        return given
    if not hasattr(given, "dtype") and not hasattr(given, "type"):
        is_sequence = isinstance(given, list | tuple) and not any(isinstance(v, list | tuple) for v in given[:1])
        given = given if is_sequence else np.asarray(given)
    shape: tuple[int, ...] = getattr(given, "shape", (0,))
    if len(shape) == 2 and shape[1] == 1 and role == "label":
        warn(
            "A column-vector y was passed when a 1d array was expected. It is read as one.",
            DataConversionWarning,
        )
        given = np.asarray(given)[:, 0]
    elif len(shape) != 1:
        raise Error(f"The {role} must be a column's name or a 1d array, but it has the shape {shape}.")
    return as_column(given, f"the {role} array")


def checked_roles(**given: Any) -> Roles:
    return Roles(**{role: _role_values(role, values) for role, values in given.items()})


def training_roles(given: dict[str, Any]) -> Roles:
    if given["label"] is None:
        raise Error("This requires y to be passed, but the target y is None. Give a column's name, or an array.")
    return checked_roles(**given)


def _check_roles(roles: Roles, source: Source) -> None:
    for role, given in vars(roles).items():
        if given is None:
            continue
        if not isinstance(given, str) and len(given) != source.rows:
            raise Error(f"There are {source.rows:,} rows in {source.name}, but {len(given):,} in {roles.title(role)}.")
        kind = source.schema[given] if isinstance(given, str) else column_type(given)
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        counts = role not in ("label", "group") or (role == "label" and roles.trials is not None)
        if pa.types.is_nested(kind) or (
            counts and not (arrow.is_number(kind) or (role == "time" and arrow.is_time(kind)))
        ):
            wanted = "numbers" if counts else "single values"
            raise Error(f"In {source.name}, {roles.title(role)} has the type {str(kind)!r}, but it must hold {wanted}.")


@contextmanager
def opened(X: Any, wanted: Wanted, roles: Roles) -> Iterator[Source]:
    if wanted.filter is not None and not hasattr(wanted.filter, "equals"):
        raise Error(f"filter must be a pyarrow expression, such as pc.field('age') > 30, not {wanted.filter!r}.")
    picked: set[str] = set()

    def pick(names: list[str], where: str) -> list[str]:
        picked.update(chosen := wanted.pick(names, where))
        return chosen

    if roles.label is not None:
        X = by_columns_if_small(X, wanted.memory)
    with closing(open_source(X, wanted._replace(pick=pick))) as source:
        source.filter_only = source.schema.keys() - picked
        _check_roles(roles, source)
        yield source


def wanted_by(recipe: Recipe, keep: Sequence[str] = (), classes: Classes | None = None) -> Wanted:
    """The columns of a fitted model, each as the kind that it was in training."""
    needed = dict.fromkeys([*recipe.columns, *keep])
    levels = {name for given in recipe.inputs for name in given.level_columns}
    numbers = {name for given in recipe.inputs for name in given.columns} - levels
    # Levels that were numbers are parsed again, so that a CSV file's 7.0 finds the level 7.
    text = levels - {name for given in recipe.inputs for name in given.numeric_levels}
    if classes is not None and isinstance(recipe.roles.label, str) and isinstance(classes.values[-1], str):
        text.add(recipe.roles.label)

    def pick(names: list[str], where: str) -> list[str]:
        for name in sorted(needed.keys() - set(names))[:1]:
            raise no_such_column(name, names, where)
        return list(needed)

    return Wanted(pick, needed, text, numbers, verbatim=set(keep) - set(recipe.columns))


def check_kinds(recipe: Recipe, source: Source) -> None:
    """Any single value can be a level, but a number must stay a number and a vector a vector."""
    for given in recipe.inputs:
        for name in given.columns:
            kind = source.schema[name]
            if pa.types.is_null(kind):
                continue
            found = natural_kind(kind.value_type if pa.types.is_dictionary(kind) else kind)
            allowed = ("vector", "sparse") if given.kind in ("vector", "sparse") else ("number",)
            if found not in (("number", "category") if name in given.level_columns else allowed):
                was = "category" if name in given.level_columns else allowed[0]
                raise Error(f"Column {name!r} of {source.name} is {str(kind)!r}, but in training it was a {was}.")


def swapped_dates(recipe: Recipe, source: Source, trained: Mapping[str, str]) -> dict[str, str]:
    """A message for each column of dates where training had numbers, and the reverse. `trained` has types' names."""
    swapped = {}
    for name in (name for given in recipe.inputs for name in given.columns if name not in given.level_columns):
        kind, was = source.schema[name], trained.get(name, "double")  # The columns of a matrix have no entry.
        if was != "null" and _is_date(was) != _is_date(str(kind)):
            swapped[name] = (
                f"Column {name!r} of {source.name} is {str(kind)!r}, but in training it was a "
                f"{'date' if _is_date(was) else 'number'}. Convert it to what it was."
            )
    return swapped


def column_types(recipe: Recipe, source: Source, earlier: Mapping[str, str]) -> dict[str, str]:
    """The names of the types that a model records. They hold the values of `earlier` training too."""
    types = {name: str(source.schema[name]) for name in recipe.columns}
    for name, was in earlier.items():
        is_swapped = was != "null" and _is_date(was) != _is_date(types[name])  # Then these rows have gaps, or days.
        types[name] = was if is_swapped else max(types[name], was, key=_breadth)
    return types


def _breadth(type_name: str) -> int:
    plain = type_name.removeprefix("dictionary<values=")
    return next(rank for rank, start in enumerate(_WIDENING) if plain.startswith(start))


def _is_date(type_name: str) -> bool:
    return type_name.removeprefix("dictionary<values=").startswith(("date", "timestamp"))


def _refusing_values(messages: Mapping[str, str], prepare: Callable[[Chunk], Rows], chunk: Chunk) -> Rows:
    """The type is not enough to go by: frames and CSV files take a column of only gaps for floats."""
    for name, message in messages.items():
        column = chunk.columns[name]
        if not np.isnan(column if isinstance(column, np.ndarray) else arrow.floats(column)).all():
            raise Error(message)
    return prepare(chunk)


def _filtered(recipe: Recipe, row_filter: RowFilter, chunk: Chunk) -> Rows:
    chunk = row_filter(chunk)
    return extract(recipe, chunk) if len(chunk) else Rows(range(0), [], {}, {}, {})


def preparer(recipe: Recipe, source: Source, expression: Any, refused: Mapping[str, str]) -> partial[Rows]:
    """The function from a source's chunks to rows. It can be pickled. `refused` is from `swapped_dates`."""
    if expression is None:
        prepare = partial(extract, recipe)
    else:
        prepare = partial(_filtered, recipe, RowFilter.checked(expression, source.schema))
    return partial(_refusing_values, refused, prepare) if refused else prepare

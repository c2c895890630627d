"""Decide, from a schema and the user's choices, what to take from each column."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.features import MAX_TERMS, Features
from logitmill.errors import Error, no_such_column

MATRIX = ""  # The one column of a NumPy or SciPy matrix. Its terms are x0, x1 and so on.
SPARSE_MATRIX = pa.map_(pa.int32(), pa.float64())  # Stands for a SciPy matrix in a schema.
_WIDEST_DENSE_SPARK_VECTOR = 128

Kind = Literal["number", "vector", "sparse", "category", "hashed", "binned", "slope"]


@dataclass(frozen=True)
class Input:
    """One column, or one cross of two, and how it is taken. A slope's columns are (category, number)."""

    name: str
    kind: Kind
    columns: tuple[str, ...]
    size: int = 1  # The length of a vector, or the number of buckets or bins.
    numeric_levels: tuple[str, ...] = ()  # The level columns that held numbers, booleans or dates, and not text.

    @property
    def is_dense(self) -> bool:
        return self.kind in ("number", "vector")

    @property
    def level_columns(self) -> tuple[str, ...]:
        return self.columns if self.kind in ("category", "hashed") else self.columns[: self.kind == "slope"]

    def position_name(self, position: int) -> str:
        return f"x{position}" if self.name == MATRIX else f"{self.name}[{position}]"

    def position_names(self) -> list[str]:
        return [self.name] if self.kind == "number" else list(map(self.position_name, range(self.size)))


@dataclass(frozen=True)
class Roles:
    """The columns that are not features. Each is a name, an array with a value for each row, or None."""

    label: Any = None
    weight: Any = None
    trials: Any = None
    offset: Any = None
    group: Any = None
    time: Any = None

    @property
    def columns(self) -> list[str]:
        return [role for role in vars(self).values() if isinstance(role, str)]

    def title(self, role: str) -> str:
        """How a message refers to a role."""
        given = getattr(self, role)
        return f"the {role} column {given!r}" if isinstance(given, str) else f"the {role} array"


@dataclass(frozen=True)
class Recipe:
    inputs: tuple[Input, ...]
    roles: Roles
    missing: str = "mean"

    @cached_property
    def has_levels(self) -> bool:
        return any(not given.is_dense for given in self.inputs)

    @cached_property
    def dense_terms(self) -> int:
        return sum(given.size for given in self.inputs if given.is_dense)

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*(name for given in self.inputs for name in given.columns), *self.roles.columns]))

    @property
    def number_names(self) -> list[str]:
        return [name for given in self.inputs if given.is_dense for name in given.position_names()]


def needed_columns(names: list[str], features: Features, roles: Roles, where: str) -> list[str]:
    """The columns that a fit reads, after checking every name that the user gave."""
    known, chosen = set(names), main_columns(names, features, roles)
    reshaped = [*features.categorical, *features.bins, *features.hashed_columns, *features.reference]
    for name in (*roles.columns, *(features.columns or ()), *features.exclude, *features.crossed, *reshaped):
        if name not in known:
            raise no_such_column(name, names, where)
    for name in (*(features.columns or ()), *features.crossed):
        if isinstance(roles.label, str) and name == roles.label:
            raise Error(f"Column {name!r} is the label, so it cannot also be a feature.")
    used = {*chosen, *features.crossed}
    as_text = {role for role in (roles.label, roles.group) if isinstance(role, str)} & set(features.categorical)
    for name in reshaped:
        if name not in used | as_text:
            raise Error(f"Column {name!r} has a setting in features, but is not one of the columns in use.")
    wanted = used | set(roles.columns)
    return [name for name in names if name in wanted]


def main_columns(names: Iterable[str], features: Features, roles: Roles) -> list[str]:
    """The columns that get terms of their own, in the data's order."""
    if features.columns is None:
        skipped = {*features.exclude, *roles.columns}
        return [name for name in names if name not in skipped]
    chosen = set(features.columns) - set(features.exclude)
    return [name for name in names if name in chosen]


def natural_kind(kind: pa.DataType) -> Kind | None:
    if arrow.is_list(kind):
        return "vector" if arrow.is_number(kind.value_type) else None
    if arrow.is_number(kind) or arrow.is_time(kind):
        return "number"
    if arrow.is_text(kind) or arrow.is_bytes(kind):
        return "category"
    if pa.types.is_dictionary(kind):
        return "category" if natural_kind(kind.value_type) in ("number", "category") else None
    if arrow.is_spark_vector(kind):
        return "vector"
    return "sparse" if kind == SPARSE_MATRIX else None


def holds_numbers(kind: pa.DataType) -> bool:
    """Whether the values are numbers, booleans or dates, even if a dictionary holds them."""
    return natural_kind(kind.value_type if pa.types.is_dictionary(kind) else kind) == "number"


def choose_inputs(
    schema: Mapping[str, pa.DataType], features: Features, roles: Roles, length_of: Callable[[str], int]
) -> tuple[Input, ...]:
    def kind_of(name: str) -> Kind:
        kind = natural_kind(schema[name])
        if kind is None:
            raise Error(
                f"Column {name!r} has the type {str(schema[name])!r}, which cannot become terms. "
                f"Leave it out with Features(exclude=[{name!r}]), or with --exclude on the command line."
            )
        as_levels = name in features.categorical or name in features.hashed
        if kind in ("vector", "sparse") and (as_levels or name in features.crossed):
            raise Error(f"Column {name!r} holds vectors, so it cannot be categorical, hashed or crossed.")
        if name in features.bins and kind != "number":
            raise Error(f"Column {name!r} is in bins, but it holds {str(schema[name])!r}, not numbers.")
        return "category" if as_levels else kind

    def take(name: str, kind: Kind, columns: tuple[str, ...]) -> Input:
        if name in features.hashed:
            if kind != "category":
                raise Error(f"Only categories can be hashed, and the cross {name!r} holds a number.")
            return Input(name, "hashed", columns, features.hashed[name])
        if name in features.bins:
            return Input(name, "binned", columns, features.bins[name])
        if kind not in ("vector", "sparse"):
            return Input(name, kind, columns)
        length = length_of(name)
        if length > MAX_TERMS:
            raise Error(f"Column {name!r} holds vectors of length {length:,}. The limit is {MAX_TERMS:,} terms.")
        is_wide = arrow.is_spark_vector(schema[name]) and length > _WIDEST_DENSE_SPARK_VECTOR
        return Input(name, "sparse" if is_wide else kind, columns, length)

    inputs = [take(name, kind_of(name), (name,)) for name in main_columns(schema, features, roles)]
    for cross in features.crosses:
        kinds = {kind_of(name) for name in cross}
        columns = tuple(sorted(cross, key=kind_of))  # A category sorts before a number.
        inputs.append(take(":".join(cross), kinds.pop() if len(kinds) == 1 else "slope", columns))
    if len({given.name for given in inputs}) < len(inputs):
        name = Counter(given.name for given in inputs).most_common(1)[0][0]
        raise Error(f"The cross {name!r} has the same name as another column or cross. Rename a column.")
    for given in inputs:
        if given.name in features.reference and given.kind != "category":
            advice = "so add it to categorical" if given.kind == "number" else f"but a {given.kind} column takes none"
            raise Error(f"Column {given.name!r} has a reference level, {advice}.")
    numeric = {name for name, kind in schema.items() if holds_numbers(kind) and not pa.types.is_null(kind)}
    return tuple(
        replace(given, numeric_levels=levels)
        if (levels := tuple(n for n in given.level_columns if n in numeric))
        else given
        for given in inputs
    )

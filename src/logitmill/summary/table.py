"""A model's summary: its coefficients, tests and statistics, as tables."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.blocks import Levels
from logitmill.encoding.classes import find_label
from logitmill.encoding.levels import Keys
from logitmill.errors import Error
from logitmill.inference import tables
from logitmill.kernels.columns import Array
from logitmill.model.parts import Model
from logitmill.model.statistics import Uncertainty
from logitmill.summary import wording
from logitmill.terminal import Section, as_html, as_text
from logitmill.training.settings import checked_number

_MOST_ROWS = 60
_FORMATS = {"estimate": ".7g", "std_error": ".4g", "z": ".2f", "p_value": ".3g", "chi2": ".5g", "df": "d"}
Columns = dict[str, Any]  # Lists of text, or arrays with NaN for what is not known.


def _to_arrow(columns: Columns) -> pa.Table:
    def converted(values: Any) -> pa.Array:
        if isinstance(values, list):
            return Keys.of(value.encode() for value in values).to_arrow().cast(pa.string())
        plain, known = arrow.from_numpy(values), arrow.from_numpy(~np.isnan(values))
        return pa.Array.from_buffers(plain.type, len(plain), [known.buffers()[1], plain.buffers()[1]])

    return pa.table({name: converted(values) for name, values in columns.items()})


def _to_cells(columns: Columns) -> list[list[str]]:
    """A heading and rows, with the text first."""

    def cells(name: str, values: Any) -> list[str]:
        if isinstance(values, list):
            return values
        return ["-" if math.isnan(value) else format(value, _FORMATS.get(name, ".4g")) for value in values.tolist()]

    names = sorted(columns, key=lambda name: (name != "class", not isinstance(columns[name], list)))
    return [names, *map(list, zip(*(cells(name, columns[name]) for name in names), strict=True))]


def _to_plain(table: pa.Table) -> list[dict[str, Any]]:
    """JSON has no infinity."""
    return [{k: None if v in (math.inf, -math.inf) else v for k, v in row.items()} for row in table.to_pylist()]


def _odds(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(logits))


class Summary:
    """`print` it, or read its tables. A long one prints only the terms that move the margin most.

    A softmax's coefficients are those of `coef_`, which sum to zero over the classes if there is no
    penalty. With `base`, each other class is measured from that one.
    """

    def __init__(self, model: Model, most_rows: int | None = _MOST_ROWS, base: Any = None, level: float = 0.95) -> None:
        self.model, self._most_rows, self._level = model, most_rows, checked_number("level", level, 1)
        if level in (0, 1):
            raise Error(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        if base is not None and model.classes.outputs == 1:
            raise Error("base is for models of three or more classes. A binary fit takes its event from positive.")
        self._base = (
            None if base is None else model.classes.values.index(find_label(base, model.classes.values, "base"))
        )
        self._classes = [k for k in range(model.classes.outputs) if k != self._base]
        self._slots = np.append(0, model.encoding.term_slots)[not model.encoding.centred :]

    @cached_property
    def _names(self) -> list[str]:
        return self.model.encoding.slot_names()

    @cached_property
    def _estimates(self) -> Array:
        coef = self.model.own_coef
        return coef if self._base is None else coef[self._classes] - coef[self._base]

    @cached_property
    def _errors(self) -> Array:
        model, mixing = self.model, np.eye(self.model.classes.outputs)
        if model.uncertainty is None:
            return np.full(self._estimates.shape, np.nan)
        if len(mixing) > 1:
            mixing = mixing[self._classes] - (1 / len(mixing) if self._base is None else mixing[self._base])
        return tables.standard_errors(model.uncertainty, mixing, model.encoding.n_slots)

    @property
    def _uncertainty(self) -> Uncertainty:
        if self.model.uncertainty is None:
            raise Error("This needs standard errors: a finished fit with alpha=0 and std_errors='model' or 'robust'.")
        return self.model.uncertainty

    def _by_term(self, estimates: Array, errors: Array, classes: list[int], slots: Array) -> Columns:
        columns: Columns = {"term": [self._names[slot] for slot in slots.tolist()] * len(classes)}
        columns |= tables.z_tests(estimates[:, slots].ravel(), errors[:, slots].ravel(), self._level)
        if self.model.classes.outputs > 1:
            columns["class"] = [str(self.model.classes.values[k]) for k in classes for _ in slots]
        return columns

    def _coefficients(self, slots: Array) -> Columns:
        return self._by_term(self._estimates, self._errors, self._classes, slots)

    def _effects(self, slots: Array) -> Columns:
        found, size = self._uncertainty, self.model.encoding.n_slots
        effects, errors = (
            tables.spread_over_slots(found, values, size, math.nan) for values in (found.effects, found.effect_errors)
        )
        return self._by_term(effects, errors, list(range(len(effects))), slots[slots > 0])

    @cached_property
    def _tests(self) -> Columns:
        encoding, uncertainty = self.model.encoding, self._uncertainty
        names = [block.input.name for block in encoding.blocks if isinstance(block, Levels)]
        tests = [tables.wald_test(uncertainty, self.model.coef, encoding.spans[name]) for name in names]
        statistic, freedom, p_value = np.reshape(tests, (-1, 3)).T
        return {"column": names, "chi2": statistic, "df": freedom.astype(np.int64), "p_value": p_value}

    @cached_property
    def table(self) -> pa.Table:
        """A row for each term, and with more than two classes, for each `class` in turn. Null is not known."""
        return _to_arrow(self._coefficients(self._slots))

    @cached_property
    def odds_ratios(self) -> pa.Table:
        """The rows of `table`, with the exponentials of each estimate and of its interval."""
        columns = self._coefficients(self._slots)
        odds = {"odds_ratio": _odds(columns["estimate"])} | {end: _odds(columns[end]) for end in ("lower", "upper")}
        return _to_arrow({"term": columns["term"]} | odds | {k: v for k, v in columns.items() if k == "class"})

    @cached_property
    def wald_tests(self) -> pa.Table:
        """For each categorical `column`, the joint test that none of its levels matters: `chi2`, `df`, `p_value`."""
        return _to_arrow(self._tests)

    @cached_property
    def marginal_effects(self) -> pa.Table:
        """Like `table`, for the mean over the training rows of the probability's slope in each term."""
        return _to_arrow(self._effects(self._slots))

    @property
    def statistics(self) -> dict[str, float]:
        """Those that are known of `log_likelihood`, `deviance`, `null_deviance`, `aic`, `bic` and `pseudo_r2`."""
        return {} if self.model.likelihood is None else self.model.likelihood.statistics()

    def facts(self) -> list[list[str]]:
        """Pairs of a title and a line of text."""
        return wording.facts(self.model, self._base, self._level)

    def column_notes(self) -> list[list[str]]:
        return wording.column_notes(self.model)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        model, record = self.model, self.model.record
        plain = {
            "classes": model.classes.values,
            "class_rows": model.classes.rows.tolist(),
            "positive": model.classes.values[1] if model.classes.outputs == 1 else None,
            "terms": model.terms,
            "coef": model.coef[:, model.encoding.term_slots].tolist(),
            "intercept": model.own_coef[:, 0].tolist(),
            "alpha": record.settings["alpha"],
            "l1_ratio": record.settings["l1_ratio"],
            "firth": record.settings["firth"],
            "objective": record.objective,
            "converged": record.converged,
            "message": record.message,
            "n_iter": record.n_iter,
            "n_passes": record.n_passes,
            "rows": record.rows,
            "rows_left_out": sum(record.left_out),
            "columns": dict(self.column_notes()),
            "statistics": self.statistics,
            "std_errors": model.uncertainty and model.uncertainty.kind,
        }
        names = ("table", "wald_tests", "marginal_effects") if model.uncertainty else ()
        return plain | {name: _to_plain(getattr(self, name)) for name in names}

    def _shown(self) -> Array:
        outputs, size = len(self._classes), len(self._slots)
        if self._most_rows is None or outputs * size <= self._most_rows:
            return self._slots
        moves = (np.abs(self._estimates).max(axis=0) * np.sqrt(self.model.encoding.statistics[1]))[self._slots]
        moves[self._slots == 0] = math.inf
        return self._slots[np.sort(np.argsort(-moves, kind="stable")[: max(self._most_rows // outputs, 4)])]

    def _sections(self) -> list[Section]:
        shown, left = self._shown(), 1 + (self.model.classes.outputs > 1)
        columns, note = self._coefficients(shown), ""
        columns["odds_ratio"] = _odds(columns["estimate"])
        if self.model.uncertainty is None:
            columns = {name: columns[name] for name in columns if name in ("class", "term", "estimate", "odds_ratio")}
        if len(shown) < len(self._slots):
            note = f"These {len(shown):,} of {len(self._slots):,} terms move the margin most."
        sections = [Section(self.facts(), 2, has_heading=False), Section(_to_cells(columns), left, note=note)]
        if self.model.uncertainty is not None and self._tests["column"]:
            sections.append(Section(_to_cells(self._tests), 1, "Joint Wald tests"))
        if self.model.uncertainty is not None and shown.any():
            sections.append(
                Section(_to_cells(self._effects(shown)), left, "Average marginal effects on the probability")
            )
        return sections

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())

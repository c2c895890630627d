"""A model, told in words and tables."""

import html
import math
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.blocks import Bins, Block, Buckets, Category, Numbers, Slopes
from logitmill.encoding.levels import Keys
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import GAPS
from logitmill.model import Model
from logitmill.terminal import columns, printable

_MOST_ROWS = 60


def how_taken(block: Block) -> str:
    if isinstance(block, Numbers):
        kind = "number" if block.input.kind == "number" else f"{block.input.size:,} numbers"
        gaps = int(block.moments[:, GAPS].sum())
        return f"{kind}, {gaps:,} missing" if gaps else kind
    if isinstance(block, Category):
        text = f"{'slopes for' if isinstance(block, Slopes) else 'category with'} {len(block.keys):,} levels"
        text += f", {len(block.pooled_weights):,} of them pooled" if len(block.pooled_weights) else ""
        return text + (f", reference {block.level_names()[block.references[0]]}" if len(block.references) == 1 else "")
    if isinstance(block, Bins):
        return f"number in {len(block.edges) + 1} bins"
    return (
        f"hashed into {block.input.size:,} buckets" if isinstance(block, Buckets) else f"{block.size:,} sparse numbers"
    )


def _texts(values: list[str]) -> pa.Array:
    return Keys.of(value.encode() for value in values).to_arrow().cast(pa.string())


class Summary:
    """`print` it, or read `.table`. Long tables print only the terms that move the margin most."""

    def __init__(self, model: Model, most_rows: int | None = _MOST_ROWS) -> None:
        self.model, self._most_rows = model, most_rows
        self._slots = np.append(0, model.encoding.term_slots)[not model.encoding.centred :]

    @cached_property
    def _terms(self) -> list[str]:
        return ["intercept"] * self.model.encoding.centred + self.model.terms

    @cached_property
    def _estimates(self) -> Array:
        return self.model.own_coef[:, self._slots]

    @cached_property
    def table(self) -> pa.Table:
        """A row for each term, and with more than two classes, for each `class` in turn."""
        estimates = self._estimates.ravel()
        table = {"term": _texts(self._terms * len(self._estimates)), "estimate": arrow.from_numpy(estimates)}
        table |= dict.fromkeys(("std_error", "z", "p_value", "lower", "upper"), pa.nulls(len(estimates), pa.float64()))
        if len(self._estimates) > 1:
            table["class"] = _texts([str(value) for value in self.model.classes.values for _ in self._terms])
        return pa.table(table)

    def facts(self) -> list[list[str]]:
        model, record, classes = self.model, self.model.record, self.model.classes
        settings, label = record.settings, record.roles["label"] or "y"
        counts = ", ".join(f"{value} ({rows:,})" for value, rows in zip(classes.values, classes.rows, strict=True))
        reasons = zip(record.left_out, ("with no label", "with no weight", "with a missing number"), strict=True)
        left_out = "".join(f", {count:,} left out {reason}" for count, reason in reasons if count)
        penalty = f"alpha={settings['alpha']:g}, l1_ratio={settings['l1_ratio']:g}" if settings["alpha"] else "none"
        effort = f"{record.n_iter:,} steps, {record.n_passes:,} passes"
        ending = "converged" if record.converged else f"NOT CONVERGED. {record.message}"
        return [
            [
                "model",
                f"odds of {label} = {classes.values[1]} (the positive class)"
                if classes.outputs == 1
                else f"softmax of {label}",
            ],
            ["classes", counts],
            ["rows", f"{record.rows:,} used{left_out}"],
            ["penalty", penalty + ", per standard deviation" * (settings["standardize"] and settings["alpha"] > 0)],
            ["objective", f"{record.objective:.10g}"],
            [
                "fit",
                f"{len(model.encoding.term_slots):,} terms, {effort}: {ending}",
            ],
        ]

    def column_notes(self) -> list[list[str]]:
        """How each column was taken, so that an id read as a number is seen."""
        notes = [[block.input.name or "X", how_taken(block)] for block in self.model.encoding.blocks]
        notes += [[name, role] for role, name in self.model.record.roles.items() if name is not None]
        return notes + [[name, "left out"] for name in self.model.record.unused]

    def _shown(self) -> tuple[list[list[str]], str]:
        """The table as text, and a note if it is cut."""
        outputs, size = self._estimates.shape
        shown, note = np.arange(size), ""
        if self._most_rows is not None and outputs * size > self._most_rows and size > 4:
            effects = np.abs(self._estimates).max(axis=0) * np.sqrt(self.model.encoding.statistics[1, self._slots])
            effects[self._slots == 0] = math.inf
            shown = np.sort(np.argsort(-effects, kind="stable")[: max(self._most_rows // outputs, 4)])
            note = f"These {len(shown):,} of {size:,} terms move the margin most."
        rows = [["class"] * (outputs > 1) + ["term", "estimate"]]
        for k, estimates in enumerate(self._estimates):
            owner = [str(self.model.classes.values[k])] * (outputs > 1)
            rows += [[*owner, self._terms[j], f"{estimates[j]:.7g}"] for j in shown]
        return rows, note

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        model, record = self.model, self.model.record
        return {
            "classes": model.classes.values,
            "class_rows": model.classes.rows.tolist(),
            "positive": model.classes.values[1] if model.classes.outputs == 1 else None,
            "terms": model.terms,
            "coef": model.coef[:, model.encoding.term_slots].tolist(),
            "intercept": model.own_coef[:, 0].tolist(),
            "alpha": record.settings["alpha"],
            "l1_ratio": record.settings["l1_ratio"],
            "objective": record.objective,
            "converged": record.converged,
            "message": record.message,
            "n_iter": record.n_iter,
            "n_passes": record.n_passes,
            "rows": record.rows,
            "rows_left_out": sum(record.left_out),
            "columns": dict(self.column_notes()),
        }

    def __repr__(self) -> str:
        rows, note = self._shown()
        table = columns(rows, left=1 + (len(self._estimates) > 1))
        return "\n".join([*columns(self.facts(), left=2), "", *table, *[note] * bool(note)])

    def _repr_html_(self) -> str:
        def table(rows: list[list[str]]) -> str:
            lines = ("".join(f"<td>{html.escape(printable(cell))}</td>" for cell in row) for row in rows)
            return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"

        rows, note = self._shown()
        return f'<div class="tex2jax_ignore mathjax_ignore">{table(self.facts())}{table(rows)}<p>{note}</p></div>'

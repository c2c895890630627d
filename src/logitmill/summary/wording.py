"""A model, told in words."""

from logitmill.encoding.blocks import Bins, Block, Buckets, Category, Numbers, Slopes
from logitmill.errors import listed
from logitmill.kernels.moments import GAPS
from logitmill.model.parts import Model

_MOST_CLASSES = 30
_STATISTICS = {
    "likelihood": {"log_likelihood": "log-likelihood {:.7g}", "pseudo_r2": "McFadden's pseudo R2 {:.4f}"},
    "deviance": {
        "deviance": "{:.7g}",
        "null_deviance": "null deviance {:.7g}",
        "aic": "AIC {:.7g}",
        "bic": "BIC {:.7g}",
    },
}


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


def column_notes(model: Model) -> list[list[str]]:
    """How each column was taken, so that an id read as a number is seen."""
    notes = [[block.input.name or "X", how_taken(block)] for block in model.encoding.blocks]
    notes += [[name, role] for role, name in model.record.roles.items() if name is not None]
    return notes + [[name, "left out"] for name in model.record.unused]


def _target(model: Model, base: int | None) -> str:
    label, values = model.record.roles["label"] or "y", model.classes.values
    if "trials" in model.record.roles and values[1] == 1:
        return f"odds of a success (the positive class), which {label} counts"
    if model.classes.outputs == 1:
        return f"odds of {label} = {values[1]} (the positive class)"
    return f"softmax of {label}, each class against {'the mean of all' if base is None else values[base]}"


def _class_counts(model: Model) -> str:
    if "trials" in model.record.roles:
        totals = zip(model.classes.values, model.classes.weights, strict=True)
        return ", ".join(f"{'successes' if value else 'failures'} ({total:,.10g})" for value, total in totals)
    counts = [f"{value} ({rows:,})" for value, rows in zip(model.classes.values, model.classes.rows, strict=True)]
    more = f" and {len(counts) - _MOST_CLASSES:,} more" if len(counts) > _MOST_CLASSES else ""
    return ", ".join(counts[:_MOST_CLASSES]) + more


def _rows(model: Model) -> str:
    reasons = zip(model.record.left_out, ("with no label", "with no weight", "with a missing number"), strict=True)
    return f"{model.record.rows:,} used" + "".join(f", {count:,} left out {why}" for count, why in reasons if count)


def _penalty(model: Model) -> str:
    settings = model.record.settings
    if not settings["alpha"]:
        return "Firth's" if settings["firth"] else "none"
    text = f"alpha={settings['alpha']:g}, l1_ratio={settings['l1_ratio']:g}"
    text += ", per standard deviation" * bool(settings["standardize"])
    return text + f", not on {listed(settings['unpenalized'])}" * bool(settings["unpenalized"])


def _errors(model: Model, level: float) -> str:
    settings, found = model.record.settings, model.uncertainty
    if found is None:
        return "none, because the fit stopped short" if settings["std_errors"] else ""
    kinds = {"model": "model-based", "robust": "robust (HC0)", "clustered": f"clustered in {found.groups:,} groups"}
    is_weighted = "weight" in model.record.roles or settings["class_weight"] is not None
    weights = f", {settings['weight_type']} weights" if is_weighted else ""
    return f"{kinds[found.kind]}{weights}, {100 * level:g}% intervals"


def _held(model: Model) -> str:
    """Without a penalty, the terms that were constant, collinear or pinned by bounds."""
    slots = model.encoding.term_slots
    if model.record.settings["alpha"] or (is_estimated := model.estimated[slots]).all():
        return ""
    return listed(term for term, is_free in zip(model.terms, is_estimated, strict=True) if not is_free)


def facts(model: Model, base: int | None, level: float) -> list[list[str]]:
    record, known = model.record, {} if model.likelihood is None else model.likelihood.statistics()
    effort = f"{record.n_iter:,} steps, {record.n_passes:,} passes"
    ending = "converged" if record.converged else f"NOT CONVERGED. {record.message}"
    lines = {
        "model": _target(model, base),
        "classes": _class_counts(model),
        "rows": _rows(model),
        "penalty": _penalty(model),
        "objective": f"{record.objective:.10g}",
        "fit": f"{len(model.encoding.term_slots):,} terms, {effort}: {ending}",
        "not estimated": _held(model),
        "errors": _errors(model, level),
    }
    for title, forms in _STATISTICS.items():
        lines[title] = ", ".join(form.format(known[name]) for name, form in forms.items() if name in known)
    return [[title, text] for title, text in lines.items() if text]

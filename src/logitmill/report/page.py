"""What goes on the report's page."""

import importlib
import math
from importlib import resources
from typing import Any

import logitmill
from logitmill.errors import Error, needs_extra
from logitmill.metrics import Metrics, wording
from logitmill.metrics.wording import Table
from logitmill.model.parts import Model
from logitmill.outputs import Path, atomic
from logitmill.report.drawing import PALETTE
from logitmill.report.figures import Picture, picture
from logitmill.report.terms import Term, leading_terms
from logitmill.summary.table import Summary
from logitmill.terminal import printable

_MOST_TERMS, _PLOTTED_TERMS, _MOST_COLUMNS = 40, 15, 200
_LARGEST_LOG = 700  # exp overflows a little beyond.


def require_libraries() -> None:
    try:
        for name in ("jinja2", "matplotlib"):
            importlib.import_module(name)
    except ImportError:
        raise needs_extra("A report", "plot") from None


def _prediction_pictures(metrics: Metrics) -> list[Picture]:
    from logitmill import plots

    def caption(text: str, if_binary: str, if_softmax: str) -> str:
        return f"{text} {if_binary if metrics.is_binary else if_softmax}"

    classes = "Each class" if len(metrics.classes) <= len(PALETTE) else f"Each of the {len(PALETTE)} commonest classes"
    captions: dict[tuple[Any, str], str] = {
        (plots.roc, "ROC"): caption(
            "The share of positives found, against the share of false alarms.",
            "The diagonal is chance.",
            f"{classes} against the rest, with its AUC.",
        ),
        (plots.precision_recall, "Precision and recall"): caption(
            "How many flagged rows are right, as more positives are found.",
            "The dashed line is chance.",
            f"{classes} with its average precision.",
        ),
        (plots.calibration, "Calibration"): caption(
            "Rows in up to ten groups of about equal weight.",
            "On the diagonal, probabilities mean what they say.",
            f"{classes} with its mean gap from the diagonal.",
        ),
        (plots.sigmoid, "Sigmoid"): caption(
            "The model's curve, and what happened in up to twenty groups of rows.",
            "Rows in the shaded part are flagged.",
            "The log-odds are of each class against the rest.",
        ),
    }
    return [picture(plot, metrics, title, text) for (plot, title), text in captions.items()]


def _model_pictures(metrics: Metrics, has_errors: bool) -> list[Picture]:
    from logitmill import plots

    model, count = metrics.model, _coefficient_count(metrics.model)
    which = (
        f"The {_PLOTTED_TERMS} of {count:,} that move the margin most" if count > _PLOTTED_TERMS else "Strongest first"
    )
    errors = ", with 95% intervals." if has_errors else ". The model was fitted without standard errors."
    ending = "The fit converged." if model.record.converged else "The fit has not converged."
    pictures = [
        picture(plots.coefficients, metrics, "Coefficients", which + errors),
        picture(plots.convergence, metrics, "Convergence", f"The solver's progress over all rows. {ending}"),
    ]
    if model.path is not None:
        pictures += [
            picture(plots.penalty_path, metrics, "Penalty path", "Coefficients shrink as the penalty grows."),
            picture(plots.cross_validation, metrics, "Choice of penalty", "Any band is one standard error each way."),
        ]
    return pictures


def _coefficient_count(model: Model) -> int:
    return model.classes.outputs * len(model.encoding.term_slots)


def _term_cells(term: Term) -> dict[str, str]:
    def short(value: float | None) -> str:
        return "" if value is None or math.isnan(value) else f"{value:.4g}"

    is_tiny = term.p_value is not None and term.p_value < 1e-4
    return {
        "class": term.owner or "",
        "term": term.name,
        "estimate": short(term.estimate),
        "std. error": short(term.std_error),
        "95% interval": short(term.lower) and f"{short(term.lower)} to {short(term.upper)}",
        "p": "<0.0001" if is_tiny else short(term.p_value) and f"{term.p_value:.4f}",
        "odds ratio": short(math.exp(term.estimate)) if term.owner is None and term.estimate < _LARGEST_LOG else "",
    }


def _term_table(terms: list[Term]) -> Table:
    """Without the columns that no term fills."""
    rows = [_term_cells(term) for term in terms]
    header = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    return [header, *([row[name] for name in header] for row in rows)]


def _thresholds(metrics: Metrics) -> list[float]:
    """The chosen one, among round ones that flag about a half, a fifth, a tenth, 5% and 2% of the rows."""
    bins = metrics.calibration(100, "quantile")
    places = bins.weight.cumsum().searchsorted([metrics.weight * share for share in (0.5, 0.8, 0.9, 0.95, 0.99)])
    return sorted({metrics.threshold, *(float(f"{edge:.2g}") for edge in bins.low[places])})


def _contents(metrics: Metrics) -> dict[str, Any]:
    model, summary = metrics.model, Summary(metrics.model)
    terms = leading_terms(model, _MOST_TERMS, intercept=model.classes.outputs <= wording.WIDEST_MATRIX)
    is_exact = not any(metrics.error_bounds.values())
    return {
        "metrics": metrics,
        "record": model.record,
        "scores": wording.scores(metrics, 4),
        "prediction_pictures": _prediction_pictures(metrics),
        "model_pictures": _model_pictures(metrics, any(term.lower is not None for term in terms)),
        "matrix": wording.confusion_matrix(metrics) if len(metrics.classes) <= wording.WIDEST_MATRIX else None,
        "thresholds": wording.at_thresholds(metrics, _thresholds(metrics)) if metrics.is_binary else None,
        "per_class": None if metrics.is_binary else wording.per_class(metrics),
        "terms": _term_table(terms),
        "term_count": _coefficient_count(model),
        "most_terms": _MOST_TERMS,
        "data_facts": wording.facts(metrics),
        "model_facts": summary.facts(),
        "columns": summary.column_notes(),
        "most_columns": _MOST_COLUMNS,
        "bounds": None if is_exact else {name: f"{bound:.1e}" for name, bound in metrics.error_bounds.items()},
        "version": logitmill.__version__,
    }


def render_report(metrics: Metrics, title: str | None = None) -> str:
    """The page, as HTML that holds its own pictures, runs no script and fetches nothing."""
    if not isinstance(metrics, Metrics):
        raise Error(f"A report takes the result of model.evaluate(X, y), not a {type(metrics).__name__}.")
    require_libraries()
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = printable
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    outcome = wording.label_name(metrics) + (f" = {metrics.classes[1]}" if metrics.is_binary else "")
    return template.render(_contents(metrics), title=title or f"Predicting {outcome}")


def write_report(metrics: Metrics, path: Path, title: str | None = None) -> None:
    """Write the page atomically, and never over a file that the metrics were read from."""
    page = render_report(metrics, title)
    with atomic(path, metrics.inputs) as file:
        file.write(page.encode())

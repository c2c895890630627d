"""logitmill fit."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from logitmill.cli import options as shared
from logitmill.cli.options import as_usage, assignments, data_source
from logitmill.terminal import columns

if TYPE_CHECKING:
    from logitmill import LogisticRegression

NOT_CONVERGED = 3
_MOST_NOTES = 200


class SolverName(StrEnum):
    auto = "auto"
    gd = "gd"
    sgd = "sgd"


class Missing(StrEnum):
    mean = "mean"
    drop = "drop"
    error = "error"


class Schedule(StrEnum):
    constant = "constant"
    decay = "decay"


class StdErrors(StrEnum):
    model = "model"
    robust = "robust"


class WeightType(StrEnum):
    frequency = "frequency"
    sampling = "sampling"


def _column(text: str) -> Any:
    return Option(metavar="COLUMN", help=text)


def _each(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=f"{text} Repeatable.")


def _interval(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end else None for end in text.split(":"))
    return low, high


def _solver(given: dict[str, Any]) -> Any:
    from logitmill import GD, SGD

    names = ("learning_rate", "batch_size", "shuffle", "schedule", "average", "early_stopping")
    chosen = {name: getattr(given[name], "value", given[name]) for name in names if given[name] is not None}
    allowed = {"auto": (), "gd": names[:1], "sgd": names}[given["solver"]]
    for name in sorted(chosen.keys() - set(allowed))[:1]:
        raise typer.BadParameter(f"--{name.replace('_', '-')} does not apply to --solver {given['solver']}.")
    return {"gd": GD, "sgd": SGD}[given["solver"]](**chosen) if allowed else "auto"


def _estimator(given: dict[str, Any]) -> "LogisticRegression":
    from logitmill import Features, LogisticRegression

    features = Features(
        columns=given["features"] or None,
        exclude=given["exclude"] or (),
        categorical=given["categorical"] or (),
        reference=assignments(given["reference"], "--reference", str, last=False),
        hashed=assignments(given["hashed"], "--hashed", int),
        crosses=[cross.split(":") for cross in given["crosses"] or ()],
        bins=assignments(given["bins"], "--bins", int),
        min_count=given["min_count"],
        missing=given["missing"].value,
    )
    weights = given["class_weight"]
    plain = ["l1_ratio", "fit_intercept", "tol", "max_iter", "positive", "standardize", "unpenalized"]
    plain += ["memory_limit", "n_jobs", "checkpoint", "progress", "random_state"]
    settings: dict[str, Any] = {name: given[name] for name in plain} | {
        "features": features,
        "solver": _solver(given),
        "class_weight": "balanced"
        if weights == ["balanced"]
        else assignments(weights, "--class-weight", float) or None,
        "bounds": assignments(given["bounds"], "--bounds", _interval),
    }
    inference = {name: getattr(given[name], "value", given[name]) for name in ("std_errors", "weight_type", "firth")}
    if given["cv"] is None and not given["alphas"]:
        return LogisticRegression(alpha=1.0 if given["alpha"] is None else given["alpha"], **settings, **inference)
    if given["std_errors"] or given["firth"]:
        raise typer.BadParameter("--std-errors and --firth need --alpha 0, and --cv chooses a penalty.")
    if given["alpha"] is not None:
        raise typer.BadParameter("--cv chooses alpha. List the candidates with --alphas, or leave --alpha out.")
    from logitmill import LogisticRegressionCV, TimeFolds

    folds = given["cv"] or 5
    cv = folds if given["cv_time"] is None else TimeFolds(given["cv_time"], folds)
    return LogisticRegressionCV(
        cv=cv, alphas=given["alphas"] or 30, one_standard_error=given["one_standard_error"], **settings
    )


def fit(
    data: shared.Data,
    label: Annotated[str, _column("The column to predict.")],
    output: Annotated[str | None, Option(metavar="MODEL", help="Where to save the model.")] = None,
    positive: Annotated[str | None, Option(help="The label whose odds to model. [default: the last]")] = None,
    alpha: Annotated[float | None, Option(help="The strength of the penalty. 0 is none. [default: 1]")] = None,
    l1_ratio: Annotated[float, Option(help="0 is ridge, 1 is the lasso.")] = 0.0,
    standardize: Annotated[bool, Option("--standardize", help="Penalise per standard deviation.")] = False,
    unpenalized: Annotated[list[str] | None, _each("NAME", "A column or term that the penalty spares.")] = None,
    bounds: Annotated[list[str] | None, _each("NAME=LOW:HIGH", "Bounds on a coefficient, such as debt=0: .")] = None,
    fit_intercept: Annotated[bool, Option(help="Whether the model has an intercept.")] = True,
    features: Annotated[list[str] | None, _each("COLUMN", "Use only these columns.", "--features", "--columns")] = None,
    exclude: Annotated[list[str] | None, _each("COLUMN", "Leave a column out.")] = None,
    categorical: Annotated[list[str] | None, _each("COLUMN", "Take a column's numbers as levels.")] = None,
    reference: Annotated[list[str] | None, _each("COLUMN=LEVEL", "Measure the other levels from this one.")] = None,
    hashed: Annotated[list[str] | None, _each("COLUMN=BUCKETS", "Hash a column's levels.")] = None,
    crosses: Annotated[list[str] | None, _each("A:B", "Cross two columns.", "--crosses", "--cross")] = None,
    bins: Annotated[list[str] | None, _each("COLUMN=COUNT", "Cut a number at its quantiles.")] = None,
    min_count: Annotated[float, Option(help="Pool the levels that have fewer rows.")] = 0,
    missing: Annotated[Missing, Option(help="What to do about a null or NaN in a number.")] = Missing.mean,
    sample_weight: Annotated[str | None, _column("Each row's weight.")] = None,
    class_weight: Annotated[list[str] | None, _each("LABEL=WEIGHT", "A class's weight, or the word balanced.")] = None,
    offset: shared.Offset = None,
    trials: Annotated[str | None, _column("With it, the label counts successes among these trials.")] = None,
    groups: Annotated[str | None, _column("The cluster that each row belongs to.")] = None,
    std_errors: Annotated[
        StdErrors | None, Option(help="With --alpha 0: standard errors. With --groups, robust ones are clustered.")
    ] = None,
    weight_type: Annotated[WeightType | None, Option(help="What weights mean, which standard errors need.")] = None,
    firth: Annotated[bool, Option("--firth", help="With --alpha 0: Firth's bias reduction.")] = False,
    cv: Annotated[int | None, Option(metavar="FOLDS", help="Choose alpha by cross-validation.")] = None,
    cv_time: Annotated[str | None, _column("With --cv: test each fold on later rows, by this column.")] = None,
    alphas: Annotated[list[float] | None, _each("A", "With --cv: a candidate. [default: a grid of 30]")] = None,
    one_standard_error: Annotated[
        bool, Option("--one-standard-error", help="With --cv: take the largest alpha that is nearly as good.")
    ] = False,
    solver: Annotated[SolverName, Option(help="auto finds the exact optimum.")] = SolverName.auto,
    tol: Annotated[float, Option(help="Stop this many standard errors from the optimum.")] = 0.01,
    max_iter: Annotated[int | None, Option(help="The most steps, or for sgd, epochs.")] = None,
    learning_rate: Annotated[float | None, Option(help="gd and sgd: follow the textbook rule at this rate.")] = None,
    batch_size: Annotated[int | None, Option(help="sgd: rows in a step.")] = None,
    shuffle: Annotated[bool | None, Option("--shuffle/--no-shuffle", help="sgd: shuffle each epoch.")] = None,
    schedule: Annotated[Schedule | None, Option(help="sgd: how the rate changes.")] = None,
    average: Annotated[bool | None, Option("--average/--no-average", help="sgd: average the iterates.")] = None,
    early_stopping: Annotated[float | None, Option(help="sgd: stop at this relative gap. 0 never does.")] = None,
    random_state: Annotated[int, Option(help="The seed of shuffles and folds.")] = 0,
    memory_limit: shared.MemoryLimit = None,
    n_jobs: shared.Jobs = None,
    checkpoint: Annotated[str | None, Option(metavar="DIR", help="The same command continues from here.")] = None,
    delimiter: shared.Delimiter = None,
    decimal: shared.Decimal = None,
    thousands: shared.Thousands = None,
    null: shared.Null = None,
    header: shared.Header = None,
    skip: shared.Skip = None,
    names: shared.Names = None,
    encoding: shared.TextEncoding = None,
    date_format: shared.DateFormat = None,
    progress: shared.Progress = None,
    as_json: shared.Json = False,
) -> None:
    """Fit a model, and print how each column was taken and the coefficients.

    \b
    logitmill fit clicks/ --label clicked --output clicks.model --memory-limit 512MB
    logitmill fit loans.csv --label default --positive Yes --alpha 0 --std-errors robust --exclude id
    logitmill fit 'logs/*.parquet' --label y --l1-ratio 1 --standardize --cv 5
    """
    given = dict(locals())
    from logitmill.outputs import check_writable

    if cv is None and not alphas and (cv_time is not None or one_standard_error):
        raise typer.BadParameter("--cv-time and --one-standard-error need --cv.")
    with as_usage():
        model = _estimator(given)
        model._settings()
    if output is not None:
        check_writable(output)
    roles = {"label": label, "weight": sample_weight, "offset": offset, "trials": trials, "group": groups}
    model._fit(data_source(data, given), None, output, roles)
    if output is not None:
        model.save(output)
    summary = model.summary()
    if as_json:
        print(json.dumps(summary.to_dict()))
    else:
        notes = summary.column_notes()
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [["...", f"{len(notes) - _MOST_NOTES:,} more, which --json lists"]]
        print(*columns([["column", "taken as"], *notes], left=2), "", summary, sep="\n")
    if not model.converged_:
        raise typer.Exit(NOT_CONVERGED)

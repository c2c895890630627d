"""logitmill fit."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from logitmill.cli import options as shared
from logitmill.cli.help import COLUMNS, FOLDS, INFERENCE, PENALTY, RESOURCES, ROWS, SOLVER
from logitmill.cli.options import as_usage, assignments, data_source, option
from logitmill.cli.use import print_model

if TYPE_CHECKING:
    from logitmill import LogisticRegression

NOT_CONVERGED = 3
Texts = list[str] | None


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


def _each(section: str, metavar: str, text: str, *names: str) -> Any:
    return option(section, metavar, f"{text} Repeatable.", *names)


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


def _estimator(given: dict[str, Any]) -> LogisticRegression:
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
    label: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    output: Annotated[str | None, Option(metavar="MODEL", help="Where to save the model.")] = None,
    positive: Annotated[
        str | None, Option(metavar="LABEL", help="The label whose odds to model. [default: the last]")
    ] = None,
    alpha: Annotated[float | None, option(PENALTY, "A", "Its strength: 1 / C, or 0 for none. [default: 1]")] = None,
    l1_ratio: Annotated[float, option(PENALTY, "SHARE", "0 is ridge, 1 is the lasso.")] = 0.0,
    standardize: Annotated[bool, option(PENALTY, None, "Penalise per standard deviation.", "--standardize")] = False,
    unpenalized: Annotated[Texts, _each(PENALTY, "NAME", "A column or term that it spares.")] = None,
    bounds: Annotated[Texts, _each(PENALTY, "NAME=LOW:HIGH", "Bound a coefficient. Either end may be empty.")] = None,
    features: Annotated[Texts, _each(COLUMNS, "COLUMN", "Use only these columns.", "--features", "--columns")] = None,
    exclude: Annotated[Texts, _each(COLUMNS, "COLUMN", "Leave a column out.")] = None,
    categorical: Annotated[Texts, _each(COLUMNS, "COLUMN", "Take a column's numbers as levels.")] = None,
    reference: Annotated[Texts, _each(COLUMNS, "COLUMN=LEVEL", "Measure the other levels from this one.")] = None,
    hashed: Annotated[Texts, _each(COLUMNS, "COLUMN=BUCKETS", "Hash a column's levels.")] = None,
    crosses: Annotated[Texts, _each(COLUMNS, "A:B", "Cross two columns.", "--crosses", "--cross")] = None,
    bins: Annotated[Texts, _each(COLUMNS, "COLUMN=COUNT", "Cut a number at its quantiles.")] = None,
    min_count: Annotated[float, option(COLUMNS, "ROWS", "Pool the levels that have fewer rows.")] = 0,
    missing: Annotated[Missing, option(COLUMNS, None, "What to do about a null or NaN in a number.")] = Missing.mean,
    fit_intercept: Annotated[bool, option(COLUMNS, None, "Whether the model has an intercept.")] = True,
    sample_weight: Annotated[str | None, option(ROWS, "COLUMN", "Each row's weight.")] = None,
    class_weight: Annotated[Texts, _each(ROWS, "LABEL=WEIGHT", "A class's weight, or the word balanced.")] = None,
    offset: Annotated[str | None, option(ROWS, "COLUMN", "Added to each row's margin.")] = None,
    trials: Annotated[str | None, option(ROWS, "COLUMN", "The label counts successes among these trials.")] = None,
    std_errors: Annotated[StdErrors | None, option(INFERENCE, None, "Standard errors. They need --alpha 0.")] = None,
    groups: Annotated[
        str | None, option(INFERENCE, "COLUMN", "Each row's cluster, for robust errors and for the folds of --cv.")
    ] = None,
    weight_type: Annotated[WeightType | None, option(INFERENCE, None, "What weights mean to the errors.")] = None,
    firth: Annotated[bool, option(INFERENCE, None, "Firth's bias reduction. It needs --alpha 0.", "--firth")] = False,
    cv: Annotated[int | None, option(FOLDS, "FOLDS", "Choose alpha by the log-loss of held-out rows.")] = None,
    cv_time: Annotated[str | None, option(FOLDS, "COLUMN", "Test each fold on later rows, by this column.")] = None,
    alphas: Annotated[
        list[float] | None, option(FOLDS, "A", "A candidate. Repeatable. [default: 30 on a grid]")
    ] = None,
    one_standard_error: Annotated[
        bool, option(FOLDS, None, "Take the largest alpha that is nearly as good.", "--one-standard-error")
    ] = False,
    solver: Annotated[SolverName, option(SOLVER, None, "auto finds the exact optimum.")] = SolverName.auto,
    tol: Annotated[float, option(SOLVER, "ERRORS", "Stop this many standard errors from the optimum.")] = 0.01,
    max_iter: Annotated[int | None, option(SOLVER, "N", "The most steps, or for sgd, epochs.")] = None,
    learning_rate: Annotated[float | None, option(SOLVER, "RATE", "gd, sgd: the textbook rule at this rate.")] = None,
    batch_size: Annotated[int | None, option(SOLVER, "ROWS", "sgd: rows in a step.")] = None,
    shuffle: Annotated[bool | None, option(SOLVER, None, "sgd: shuffle each epoch.", "--shuffle/--no-shuffle")] = None,
    schedule: Annotated[Schedule | None, option(SOLVER, None, "sgd: how the rate changes.")] = None,
    average: Annotated[
        bool | None, option(SOLVER, None, "sgd: average the iterates.", "--average/--no-average")
    ] = None,
    early_stopping: Annotated[
        float | None, option(SOLVER, "GAP", "sgd: stop at this relative gap. 0 never does.")
    ] = None,
    random_state: Annotated[int, option(SOLVER, "SEED", "The seed of shuffles and folds.")] = 0,
    memory_limit: shared.MemoryLimit = None,
    n_jobs: shared.Jobs = None,
    checkpoint: Annotated[str | None, option(RESOURCES, "DIR", "The same command continues from here.")] = None,
    scheduler: shared.Scheduler = None,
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
    """Fit a model, and print its columns and coefficients.

    \b
    Examples:
      logitmill fit clicks/ --label clicked --output clicks.model
      logitmill fit 'logs/*.parquet' --label y --memory-limit 512MB --cv 5
      logitmill fit loans.csv --label default --positive Yes --exclude id \\
          --alpha 0 --std-errors robust
    """
    given = dict(locals())
    from logitmill.cluster.connection import connected
    from logitmill.outputs import check_writable

    if cv is None and not alphas and (cv_time is not None or one_standard_error):
        raise typer.BadParameter("--cv-time and --one-standard-error need --cv.")
    with as_usage():
        model = _estimator(given)
        model._settings()
    if output is not None:
        check_writable(output)
    roles = {"label": label, "weight": sample_weight, "offset": offset, "trials": trials, "group": groups}
    source = data_source(data, given)
    with connected(scheduler) as client:
        model.set_params(client=client)._fit(source, None, output, roles)
    if output is not None:
        model.save(output)
    print_model(model.summary(), as_json)
    if not model.converged_:
        raise typer.Exit(NOT_CONVERGED)

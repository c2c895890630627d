"""logitmill evaluate."""

import json
import sys
from typing import Annotated, Any

import typer
from typer import Option

from logitmill.cli import options as shared
from logitmill.terminal import printable


def _column(text: str) -> Any:
    return Option(metavar="COLUMN", help=f"{text} [default: as in training]")


def _roles(trained: dict[str, str | None], given: dict[str, str | None], unweighted: bool) -> dict[str, Any]:
    roles = {role: trained.get(role) if column is None else column for role, column in given.items()}
    for role in ("label", "offset", "trials"):
        if role in trained and roles[role] is None:
            raise typer.BadParameter(f"The model was fitted with an array as its {role}, so name a column: --{role}.")
    return roles | {"weight": None} if unweighted else roles


def evaluate(
    model_file: shared.ModelFile,
    data: shared.Data,
    label: Annotated[str | None, _column("What the model predicts.")] = None,
    report: Annotated[str | None, Option(metavar="FILE.html", help="Also write one page with plots.")] = None,
    threshold: Annotated[float, Option(metavar="P", help="Two classes: predict the positive one above this.")] = 0.5,
    sample_weight: Annotated[str | None, _column("Each row's weight.")] = None,
    unweighted: Annotated[bool, Option("--unweighted", help="Use no weights, though training did.")] = False,
    offset: Annotated[str | None, _column("Added to each row's margin.")] = None,
    trials: Annotated[str | None, _column("With it, the label counts successes among these trials.")] = None,
    memory_limit: shared.MemoryLimit = None,
    n_jobs: shared.Jobs = None,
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
    """Measure how well a model predicts labelled data.

    \b
    Examples:
      logitmill evaluate clicks.model yesterday/ --report clicks.html
      logitmill evaluate loans.model test.csv --threshold 0.2 --json
    """
    source = shared.data_source(data, locals())
    if unweighted and sample_weight is not None:
        raise typer.BadParameter("Give --sample-weight or --unweighted, not both.")
    from logitmill import metrics
    from logitmill.cluster.connection import connected
    from logitmill.engine.machine import thread_count
    from logitmill.model.file import load_model
    from logitmill.outputs import check_writable
    from logitmill.report import require_libraries, write_report
    from logitmill.scoring.prediction import Resources
    from logitmill.sources.inputs import checked_roles
    from logitmill.training.settings import checked_number, resolve_limit

    shared.check_resources(memory_limit, n_jobs)
    with shared.as_usage():
        checked_number("threshold", threshold, 1)
    if report is not None:
        require_libraries()
        check_writable(report, [model_file])
    model = load_model(model_file)
    given = {"label": label, "weight": sample_weight, "offset": offset, "trials": trials}
    roles = checked_roles(**_roles(model.record.roles, given, unweighted))
    with connected(scheduler) as client:
        resources = Resources(resolve_limit(memory_limit, client), thread_count(n_jobs), progress, client)
        result = metrics.evaluate(model, source, roles, None, resources, threshold, report)
    print(json.dumps(result.to_dict()) if as_json else result)
    if report is not None:
        write_report(result, report)
        print(printable(f"Wrote the report to {report}."), file=sys.stderr)

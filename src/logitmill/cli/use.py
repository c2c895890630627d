"""logitmill predict and logitmill show."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Option

from logitmill.cli import options as shared
from logitmill.terminal import columns, printable

if TYPE_CHECKING:
    from logitmill.summary.table import Summary

_MOST_NOTES = 200


def print_model(summary: Summary, as_json: bool, most_notes: int | None = _MOST_NOTES) -> None:
    if as_json:
        print(json.dumps(summary.to_dict()))
        return
    notes = summary.column_notes()
    if most_notes is not None and len(notes) > most_notes:
        notes[most_notes:] = [["...", f"{len(notes) - most_notes:,} more, which --json lists"]]
    print(*columns([["column", "taken as"], *notes], left=2), "", summary, sep="\n")


def predict(
    model_file: shared.ModelFile,
    data: shared.Data,
    output: Annotated[str, Option(metavar="FILE", help="The Parquet file to write.")],
    keep: Annotated[list[str] | None, Option(metavar="COLUMN", help="Copy a column to the output. Repeatable.")] = None,
    reasons: Annotated[
        int, Option(metavar="N", help="Add the N columns that move each row's margin most, and by how much.")
    ] = 0,
    threshold: Annotated[float, Option(metavar="P", help="Predict the positive class above this.")] = 0.5,
    offset: shared.Offset = None,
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
    """Write each row's probability and class to Parquet, in order.

    \b
    Examples:
      logitmill predict clicks.model today/ --output scores.parquet --keep id
      logitmill predict loans.model new.csv --output why.parquet --reasons 3
    """
    source = shared.data_source(data, locals())
    from logitmill import load
    from logitmill.cluster.connection import connected
    from logitmill.outputs import check_writable
    from logitmill.training.settings import checked_count, checked_number

    shared.check_resources(memory_limit, n_jobs)
    with shared.as_usage():
        checked_number("threshold", threshold, 1)
        checked_count("reasons", reasons)
    if scheduler is None:  # A cluster writes a folder.
        check_writable(output, [model_file])
    model = load(model_file).set_params(memory_limit=memory_limit, n_jobs=n_jobs, progress=progress)
    with connected(scheduler) as client:
        model.set_params(client=client)
        rows = model.predict_to(source, output, keep or (), reasons, threshold=threshold, offset=offset)
    positive = model.classes_.tolist()[1] if len(model.classes_) == 2 else None
    if as_json:
        print(json.dumps({"rows": rows, "output": output, "positive": positive}))
    else:
        meaning = "" if positive is None else f" Its probability is that of the class {positive}."
        print(printable(f"Wrote {rows:,} rows to {output}.{meaning}"))


def show(
    model_file: shared.ModelFile,
    every_term: Annotated[bool, Option("--all", help="Print every term, however many.")] = False,
    base: Annotated[str | None, Option(metavar="LABEL", help="Softmax: measure the other classes from this.")] = None,
    level: Annotated[float, Option(metavar="SHARE", help="The coverage of the intervals.")] = 0.95,
    as_json: shared.Json = False,
) -> None:
    """Print a saved model.

    \b
    Examples:
      logitmill show clicks.model
      logitmill show loans.model --level 0.99 --json
    """
    from logitmill.model.file import load_model
    from logitmill.summary.table import Summary

    model = load_model(model_file)
    with shared.as_usage():
        summary = Summary(model, None, base, level) if every_term else Summary(model, base=base, level=level)
    print_model(summary, as_json, None if every_term else _MOST_NOTES)

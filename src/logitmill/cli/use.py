"""logitmill predict and logitmill show."""

import json
from typing import Annotated

from typer import Option

from logitmill.cli import options as shared
from logitmill.terminal import columns, printable


def predict(
    model_file: shared.ModelFile,
    data: shared.Data,
    output: Annotated[str, Option(metavar="FILE", help="The Parquet file to write.")],
    keep: Annotated[list[str] | None, Option(metavar="COLUMN", help="Copy a column to the output. Repeatable.")] = None,
    threshold: Annotated[float, Option(min=0, max=1, help="Predict the positive class above this.")] = 0.5,
    offset: shared.Offset = None,
    memory_limit: shared.MemoryLimit = None,
    n_jobs: shared.Jobs = None,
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
    """Write each row's probability and predicted class to Parquet, in row order.

    \b
    logitmill predict clicks.model today/ --output scores.parquet --keep user_id
    """
    source = shared.data_source(data, locals())
    from logitmill import load
    from logitmill.outputs import check_writable

    shared.check_resources(memory_limit, n_jobs)
    check_writable(output, [model_file])
    model = load(model_file).set_params(memory_limit=memory_limit, n_jobs=n_jobs, progress=progress)
    rows = model.predict_to(source, output, keep or (), threshold=threshold, offset=offset)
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
    level: Annotated[float, Option(help="The coverage of the intervals.")] = 0.95,
    as_json: shared.Json = False,
) -> None:
    """Print a saved model.

    \b
    logitmill show clicks.model
    """
    from logitmill.model import Model
    from logitmill.summary import Summary

    model = Model.load(model_file)
    with shared.as_usage():
        summary = Summary(model, None, base, level) if every_term else Summary(model, base=base, level=level)
    if as_json:
        print(json.dumps(summary.to_dict()))
    else:
        print(*columns([["column", "taken as"], *summary.column_notes()], left=2), "", summary, sep="\n")

"""logitmill export."""

import json
from enum import StrEnum
from typing import Annotated

from typer import Option

from logitmill.cli import options as shared


class Format(StrEnum):
    onnx = "onnx"
    sql = "sql"
    json = "json"


class Dialect(StrEnum):
    duckdb = "duckdb"
    postgresql = "postgresql"
    postgres = "postgres"
    sqlite = "sqlite"


def export(
    model_file: shared.ModelFile,
    format: Annotated[Format, Option(help="What to write.")],
    output: Annotated[str, Option(metavar="FILE", help="Where to write it.")],
    dialect: Annotated[Dialect, Option(help="For sql: the engine.")] = Dialect.duckdb,
    label: Annotated[
        str | None,
        Option(metavar="CLASS", help="For sql: the class whose probability it gives. By default the positive one."),
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Write a model as SQL, ONNX or JSON, with its encoding.

    \b
    Examples:
      logitmill export clicks.model --format onnx --output clicks.onnx
      logitmill export clicks.model --format sql --dialect sqlite --output p.sql
    """
    from logitmill import load
    from logitmill.outputs import atomic

    model = load(model_file)
    if format == Format.onnx:
        content = model.to_onnx().SerializeToString()
    else:
        text = model.to_sql(dialect.value, label=label) if format == Format.sql else model.to_json()
        content = text.encode() + b"\n"
    with atomic(output, [model_file]) as file:
        file.write(content)
    if as_json:
        print(json.dumps({"output": output, "format": format.value, "bytes": len(content)}))

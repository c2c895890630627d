"""Options that several commands share, and turning their text into the library's values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import typer

from logitmill.errors import Error

T = TypeVar("T")

Data = Annotated[list[str], typer.Argument(metavar="DATA...", help="Parquet or CSV: files, folders, globs or URIs.")]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A file that fit wrote.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Offset = Annotated[str | None, typer.Option(metavar="COLUMN", help="Added to each row's margin.")]
MemoryLimit = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="The most memory to add, such as 512MB. [default: half of what is free]"),
]
Jobs = Annotated[int | None, typer.Option(help="Threads. [default: one for each core]")]
Progress = Annotated[bool | None, typer.Option("--progress/--no-progress", help="[default: in a terminal]")]

Delimiter = Annotated[str | None, typer.Option(help="CSV: what separates fields.")]
Decimal = Annotated[str | None, typer.Option(help="CSV: the decimal mark, . or ,")]
Thousands = Annotated[str | None, typer.Option(help="CSV: what separates groups of digits.")]
Null = Annotated[list[str] | None, typer.Option(help="CSV: text that means a missing value. Repeatable.")]
Header = Annotated[bool | None, typer.Option("--header/--no-header", help="CSV: whether the first row holds names.")]
Skip = Annotated[int | None, typer.Option(min=0, help="CSV: the number of lines above the table.")]
Names = Annotated[str | None, typer.Option(metavar="A,B,...", help="CSV: a name for each column.")]
TextEncoding = Annotated[str | None, typer.Option(help="CSV: the text encoding. [default: UTF-8]")]
DateFormat = Annotated[str | None, typer.Option(help="CSV: the form of dates, such as %d/%m/%Y.")]
_CSV_OPTIONS = ("delimiter", "decimal", "thousands", "null", "header", "skip", "names", "encoding", "date_format")


@contextmanager
def as_usage() -> Iterator[None]:
    """An error in the settings themselves is bad usage, with exit status 2."""
    try:
        yield
    except Error as error:
        raise typer.BadParameter(str(error)) from None


def data_source(paths: list[str], given: dict[str, Any]) -> Any:
    """The paths, with the CSV options among a command's arguments if any is set."""
    from logitmill.sources.csv import CSV

    options = {name: given[name] for name in _CSV_OPTIONS if given[name] not in (None, [])}
    if "names" in options:
        options["names"] = options["names"].split(",")
    with as_usage():
        return CSV(paths, **options) if options else paths


def assignments(items: list[str] | None, option: str, convert: Callable[[str], T], last: bool = True) -> dict[str, T]:
    """From NAME=VALUE. A term's name may hold an equals sign, and so may a level: `last` says which is meant."""
    result = {}
    for item in items or ():
        try:
            name, value = item.rsplit("=", 1) if last else item.split("=", 1)
            result[name] = convert(value)
        except ValueError:
            raise typer.BadParameter(f"{item!r} is not in the form that --help shows.", param_hint=option) from None
    return result


def check_resources(memory_limit: str | None, n_jobs: int | None) -> None:
    from logitmill.engine.machine import parse_size, thread_count

    with as_usage():
        thread_count(n_jobs)
        parse_size(memory_limit or 1)

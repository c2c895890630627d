"""Options that several commands share, and turning their text into the library's values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from logitmill.cli.help import CSV, RESOURCES
from logitmill.errors import Error


def option(section: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=section)


Data = Annotated[list[str], typer.Argument(metavar="DATA...", help="Parquet or CSV: files, folders, globs or URIs.")]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A file that fit wrote.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Offset = Annotated[str | None, typer.Option(metavar="COLUMN", help="Added to each row's margin.")]
MemoryLimit = Annotated[
    str | None, option(RESOURCES, "SIZE", "The most memory to add, such as 512MB. [default: half of what is free]")
]
Jobs = Annotated[int | None, option(RESOURCES, "N", "Threads. [default: one for each core]")]
Scheduler = Annotated[str | None, option(RESOURCES, "ADDRESS", "Work on the Dask cluster with this scheduler.")]
Progress = Annotated[
    bool | None, typer.Option("--progress/--no-progress", help="Show progress. [default: in a terminal]")
]

Delimiter = Annotated[str | None, option(CSV, "TEXT", "What separates fields.")]
Decimal = Annotated[str | None, option(CSV, "MARK", "The decimal mark: a point or a comma.")]
Thousands = Annotated[str | None, option(CSV, "MARK", "What separates groups of digits.")]
Null = Annotated[list[str] | None, option(CSV, "TEXT", "Text that means a missing value. Repeatable.")]
Header = Annotated[bool | None, option(CSV, None, "Whether the first row holds names.", "--header/--no-header")]
Skip = Annotated[int | None, option(CSV, "N", "The number of lines above the table.")]
Names = Annotated[str | None, option(CSV, "A,B,...", "A name for each column.")]
TextEncoding = Annotated[str | None, option(CSV, "NAME", "The text encoding. [default: UTF-8]")]
DateFormat = Annotated[str | None, option(CSV, "FORMAT", "The form of dates, such as %d/%m/%Y.")]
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
    from logitmill.sources import csv

    options = {name: given[name] for name in _CSV_OPTIONS if given[name] not in (None, [])}
    if "names" in options:
        options["names"] = options["names"].split(",")
    with as_usage():
        return csv.CSV(paths, **options) if options else paths


def assignments[T](items: list[str] | None, flag: str, convert: Callable[[str], T], last: bool = True) -> dict[str, T]:
    """From NAME=VALUE. A term's name may hold an equals sign, and so may a level: `last` says which is meant."""
    result = {}
    for item in items or ():
        try:
            name, value = item.rsplit("=", 1) if last else item.split("=", 1)
            result[name] = convert(value)
        except ValueError:
            raise typer.BadParameter(f"{item!r} is not in the form that --help shows.", param_hint=flag) from None
    return result


def check_resources(memory_limit: str | None, n_jobs: int | None) -> None:
    from logitmill.engine.machine import parse_size, thread_count

    with as_usage():
        thread_count(n_jobs)
        parse_size(memory_limit or 1)

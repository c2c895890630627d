"""CSV and TSV files as Arrow batches, parsed by DuckDB."""

import codecs
import io
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from logitmill.errors import Error
from logitmill.sources.csv_cells import Spelling, option
from logitmill.sources.csv_layout import Sniffer
from logitmill.sources.csv_lines import CODECS, MAX_LINE, as_utf8, can_skip, even_lines, find_marks, has_rows
from logitmill.sources.csv_parse import Parse, pick_columns

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MIN_MEMORY = 112 * 2**20
"""What reading a file of a few dozen columns on one thread adds to the process, DuckDB's code included."""

ROOMY_MEMORY = 512 * 2**20
"""With this much, a large file is read in larger pieces, and DuckDB stays open for the next."""

_THREAD_MEMORY = 16  # times the bytes of a piece
_COLUMN_MEMORY = 2**17  # for each thread: DuckDB keeps 2,048 values for every step of an expression
_EXTENSIONS = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data", ".test", ".train")
_idle: list[DuckDBPyConnection] = []  # Starting one takes longer than reading a small file.


@dataclass(frozen=True)
class CSV:
    """CSV or TSV data, with the options that settle an ambiguous file. Those left as None are found out.

    path: a file, folder, glob or list of them.
    delimiter: what separates fields. A backslash and a t mean a tab.
    decimal: "." (the default) or ",".
    null: a text, or several, that means a missing value in any column, such as "?".
    header: whether the table's first row holds the column names.
    skip: the number of lines above the table.
    names: a name for each column. They replace a header's names, or column0, column1...
    encoding: the name of a Python codec. The default is UTF-8.
    thousands: what separates groups of three digits.
    date_format: a strptime format, such as "%d/%m/%Y", for dates that do not start with the year.
    """

    path: Any
    delimiter: str | None = None
    decimal: str | None = None
    null: str | Sequence[str] | None = None
    header: bool | None = None
    skip: int | None = None
    names: Sequence[str] | None = None
    encoding: str | None = None
    thousands: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        def require(name: str, holds: Callable[[Any], object], expected: str) -> None:
            if (value := getattr(self, name)) is not None and not holds(value):
                raise Error(f"The CSV option {name} must be {expected}, not {value!r}.")

        if self.delimiter == "\\t":
            object.__setattr__(self, "delimiter", "\t")
        require("delimiter", lambda v: _is_text(v) and 0 < len(v.encode()) <= 4, "one to four bytes of text")
        require("decimal", lambda v: v in (".", ","), "'.' or ','")
        require("thousands", lambda v: v in tuple(".,' \u00a0\u202f"), "a point, comma, apostrophe or space")
        require("thousands", lambda v: v != (self.decimal or "."), "different from the option decimal")
        require("null", lambda v: _is_text(v) or _are_texts(v), "a string or a list of strings")
        require("header", lambda v: isinstance(v, bool), "True or False")
        require("skip", lambda v: type(v) is int and v >= 0, "a number of lines")
        require("names", lambda v: _are_texts(v) and len(set(v)) == len(v) > 0, "a list of distinct strings")
        require("encoding", _is_encoding, "the name of an encoding, such as 'cp1252'")
        require("date_format", lambda v: _is_text(v) and "%" in v, "a format such as '%d/%m/%Y'")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _are_texts(values: object) -> bool:
    return isinstance(values, list | tuple) and all(map(_is_text, values))


def _is_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), codecs.lookup(name).name)
    except LookupError, TypeError:
        return False
    return True


def is_csv(path: str) -> bool:
    """Whether the name is that of a delimited text file, plain or compressed."""
    stem, extension = os.path.splitext(path.lower())
    return (stem if extension in CODECS else stem + extension).endswith(_EXTENSIONS)


def read_csv(
    path: str,
    options: CSV,
    *,
    columns: Callable[[list[str]], list[str]],
    text: Collection[str],
    numbers: Collection[str],
    memory: int,
    threads: int,
    start_again: Callable[[], None],
) -> Iterator[pa.RecordBatch]:
    """The rows of one local file, in order, as at least one batch.

    `columns` picks from the file's names. Columns in `text` come as dictionaries of strings, and those in `numbers`
    as numbers, booleans or dates. Any other column with no values has the null type. Integers and dates may widen
    from one batch to the next. Any other change of type calls `start_again`, and then all rows come anew.
    """
    import duckdb

    nulls = [options.null] if isinstance(options.null, str) else options.null or []
    spelling = Spelling(
        tuple(null.strip() for null in nulls), options.decimal or ".", options.thousands, options.date_format
    )
    is_roomy = memory >= ROOMY_MEMORY
    try:
        with tempfile.TemporaryDirectory(prefix="logitmill-csv-") as folder, _connection(keep=is_roomy) as database:
            utf8 = as_utf8(path, options.encoding, os.path.join(folder, "text"))
            given = options.delimiter, options.skip, options.header, options.names
            layout = Sniffer(database, Path(folder, "sample"), path, spelling, *given).layout(utf8)
            names, marks = columns(list(layout.names.values())), find_marks(utf8, layout.delimiter)
            picked = pick_columns(path, layout, names, text, numbers, spelling == Spelling() and not marks.joins_digits)
            piece = MAX_LINE * (min(1 + os.path.getsize(utf8) // 2**24, 4) if is_roomy else 1)
            database.execute(f"SET threads = {min(threads, _threads_within(memory, len(layout.kinds), piece))}")
            parse = Parse(database, utf8, path, layout, spelling, picked, piece)
            if can_skip(utf8, layout.skip):
                with suppress(duckdb.Error, OSError):
                    yield from parse.batches(start_again)
                    if has_rows(utf8, path, layout.delimiter, layout.skip, marks, parse.rows):
                        return
                start_again()
            # DuckDB stops at mixed line ends, at a line of only spaces, and at quoted lines that look like rows.
            # On one thread it drops what follows an unclosed quote, so the copy checks for that.
            parse.path, parse.parallel = os.path.join(folder, "lines"), False
            with open(parse.path, "w", encoding="utf-8") as copy:
                copy.write("\n" * layout.skip)
                copy.writelines(even_lines(utf8, path, layout.delimiter, layout.skip))
            yield from parse.batches(start_again)
    except (duckdb.Error, OSError, EOFError, UnicodeError) as error:
        raise _unparsable(path, error) from None


def least_memory(width: int) -> int:
    """What parsing a file of so many columns takes, on one thread."""
    return MIN_MEMORY + _COLUMN_MEMORY * width


def _threads_within(memory: int, width: int, piece: int) -> int:
    spare = memory - least_memory(width)
    return 1 + max(0, spare // (_THREAD_MEMORY * piece + _COLUMN_MEMORY * width))


@contextmanager
def _connection(keep: bool = False) -> Iterator[DuckDBPyConnection]:
    """One that no other thread is using. If kept, it waits for the next file."""
    import duckdb

    try:
        database = _idle.pop()
    except IndexError:
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        database = duckdb.connect(config={**offline, "threads": 1, "temp_directory": ""})
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        # This optimizer turns a list of spellings into a join, and a join shuffles the rows.
        database.execute("SET disabled_optimizers = 'in_clause'; SET enable_external_file_cache = false")
    with ExitStack() as stack:
        yield stack.enter_context(database)
        if keep:
            database.execute("SET threads = 1")
            _idle.append(database)
            stack.pop_all()


def _close_idle() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().close()


os.register_at_fork(before=_close_idle)  # A child would have DuckDB's locks, but not its threads.


def _unparsable(path: str, error: Exception) -> Error:
    message = str(error)
    if isinstance(error, UnicodeError) or re.search("Invalid unicode|UTF-16", message):
        return Error(
            f"{path} is not text in the expected encoding (UTF-8 by default). Name its encoding, "
            f"as in {option('encoding', 'cp1252')}; 'utf-16' is common too."
        )
    # DuckDB goes on to suggest its own options, which users cannot pass.
    cause = re.split(r"Possible (?:fix|Solution)|The search space|\n\n  file =", message)[0]
    cause = "its first rows do not make a table." if "when sniffing" in cause else repr(" ".join(cause.split())[:400])
    if "CSV" not in message:
        return Error(f"Cannot read {path}: {cause}")
    return Error(
        f"Cannot read {path}: {cause} Rows must have the same fields, close their quotes and be shorter "
        f"than {MAX_LINE:,} bytes. Check {option('delimiter', ...)} and {option('skip', ...)}."
    )

"""A CSV file as text that DuckDB reads whole: UTF-8 and, where it would stumble, with plain lines."""

import io
import os
import re
import shutil
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from logitmill.errors import Error

MAX_LINE = 2**20
SEPARATORS = ",;|\t"  # Those that the sniffer tries.
CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "lzma"}


def as_utf8(path: str, encoding: str | None, copy: str) -> str:
    """The file itself, or a plain copy. DuckDB knows few codecs, and reads a cut-off gzip without a word."""
    codec = CODECS.get(os.path.splitext(path)[1].lower())
    has_backslash = os.sep == "/" and "\\" in os.path.abspath(path)  # DuckDB takes it for a folder separator
    if not (codec or encoding or has_backslash):
        return os.path.abspath(path)
    import lzma

    try:
        with (
            lzma.open(path) if codec == "lzma" else pa.input_stream(path, compression=codec) as raw,
            io.TextIOWrapper(raw, encoding or "utf-8") as lines,
            open(copy, "w", encoding="utf-8", newline="\n") as target,
        ):
            if isinstance(raw, lzma.LZMAFile):
                # It takes a later stream that is damaged for the end of the file, and has no option to say so.
                raw._buffer.raw._trailing_error = ()  # type: ignore[attr-defined]
            shutil.copyfileobj(lines, target)
    except lzma.LZMAError as error:
        raise OSError(str(error)) from error
    return copy


@cache
def quoted_value(delimiter: str | None) -> re.Pattern[str]:
    """A value in quotes. Its group is the closing quote, if there is one."""
    return re.compile(rf'(?:^|(?<=[{re.escape(delimiter or SEPARATORS)}])) ?"[^"]*(?:""[^"]*)*("?)')


def plain_lines(path: str, shown: str, delimiter: str | None) -> Generator[str]:
    """The lines with one kind of end, joined where a quote spans them, and empty if of only spaces or separators."""
    quoted, blank = quoted_value(delimiter), " \t\n" + (delimiter or SEPARATORS)
    with open(path, encoding="utf-8-sig") as file:
        lines = iter(partial(file.readline, MAX_LINE + 1), "")
        for line in lines:
            last = line
            while '"' in line and quoted.findall(last)[-1:] == [""]:
                line += (more := next(lines, ""))
                last = '"' + more
                if not more or len(line) > MAX_LINE:
                    raise Error(f"{shown} has a quote that is not closed, in the row {line[:80]!r}. Mend that row.")
            yield line if line.strip(blank) else "\n"


def check_last_line(path: str, shown: str) -> None:
    """DuckDB refuses a line that is too long, but drops it without a word if no whole row follows."""
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - 2 * MAX_LINE))
        tail = file.read().replace(b"\r", b"\n")
    start = tail.rfind(b"\n", 0, len(tail) // 2) + 1  # Such a line would cover the middle.
    if len(tail) - start > MAX_LINE and tail.find(b"\n", start, start + MAX_LINE + 1) < 0:
        raise Error(
            f"{shown} ends with a line of over {MAX_LINE:,} bytes, which holds {tail[start : start + 20]!r}. "
            "Mend that row, or if the file was not written to its end, get it again."
        )


def fields(line: str, delimiter: str) -> list[str]:
    """Separators inside quotes become spaces."""
    if '"' in line:
        line = quoted_value(delimiter).sub(lambda value: value[0].replace(delimiter, " "), line)
    return line.strip("\n").split(delimiter)


def even_lines(path: str, shown: str, delimiter: str, skip: int) -> Iterator[str]:
    """`plain_lines` from the first row on. DuckDB would read a row shifted if its spare field is empty."""
    width = 0
    for line in islice(plain_lines(path, shown, delimiter), skip, None):
        if line != "\n":
            count = len(fields(line, delimiter))
            if count != (width := width or count):
                raise Error(
                    f"{shown} has a row of {count} fields, where its first has {width}: {line.strip()[:200]!r}. "
                    "Mend that row. A value that holds the separator needs quotes."
                )
        yield line


class Marks(NamedTuple):
    """What one scan of a file's bytes finds."""

    lines: int  # These two are counted outside quotes.
    separators: int
    joins_digits: bool  # Whether an underscore may stand between digits. DuckDB would read the band 18_24 as 1824.


def find_marks(path: str, delimiter: str) -> Marks:
    lines = separators = 0
    joins_digits = is_open = is_quoted = False
    with open(path, "rb", buffering=0) as file:
        while block := file.read(2**17):
            joins_digits = joins_digits or bool(b"_" in block and re.search(rb"_(?<!\D_)(?!\D)", block))
            text, is_open = np.frombuffer(block, np.uint8), not block.endswith(b"\n")
            if is_quoted or b'"' in block:
                inside = np.logical_xor.accumulate(text == ord('"')) ^ is_quoted
                text, is_quoted = text * ~inside, bool(inside[-1])
            lines += int(np.count_nonzero(text == ord("\n")))
            separators += int(np.count_nonzero(text == delimiter.encode()[0]))
    return Marks(lines + is_open, separators, joins_digits)


def has_rows(path: str, shown: str, delimiter: str, skip: int, marks: Marks, rows: int) -> bool:
    """Whether the file has just so many even rows. DuckDB drops its last piece if that starts with an odd one."""
    with closing(plain_lines(path, shown, delimiter)) as lines:
        widths = [len(fields(line, delimiter)) - 1 for line in islice(lines, skip + 1)]
    if (marks.lines, marks.separators) == (skip + rows, sum(widths[:skip]) + rows * sum(widths[skip:])):
        return True
    # Blank rows and stray quotes take a slower count.
    return rows == sum(line != "\n" for line in even_lines(path, shown, delimiter, skip))


def can_skip(path: str, count: int) -> bool:
    """Whether DuckDB would count so many lines as we do. With mixed ends or odd quotes it skips rows too."""
    with open(path, encoding="utf-8", newline="") as file:
        lines = list(islice(file, count + 1))
    ends = {line[len(line.rstrip("\r\n")) :] for line in lines} - {""}
    return len(ends) <= 1 and not any(line.count('"') % 2 for line in lines[:count])

"""Write files so that a reader sees the old one or the new one, and never a part."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator
from typing import IO

from logitmill.errors import Error

Path = str | os.PathLike[str]


def _cannot_write(path: Path, reason: object) -> Error:
    return Error(f"Cannot write {os.fspath(path)!r}: {reason}.")


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse now what would fail, or destroy an input, after hours of work."""
    target = os.path.realpath(os.path.expanduser(path))
    folder = os.path.dirname(target)
    if os.path.exists(target):
        if not os.path.isfile(target):
            raise _cannot_write(path, "it is a folder or a device, not a file")
        if any(os.path.exists(given) and os.path.samefile(given, target) for given in inputs):
            raise _cannot_write(path, "it is one of the inputs")
    if not os.path.isdir(folder):
        raise _cannot_write(path, f"the folder {folder!r} does not exist")
    try:
        with _sibling(target):
            pass
    except OSError as error:
        raise _cannot_write(path, error.strerror) from error


@contextlib.contextmanager
def _sibling(target: str) -> Iterator[IO[bytes]]:
    """A new hidden file beside the target, removed afterwards unless it has been renamed."""
    name = os.path.join(os.path.dirname(target), f".logitmill-{secrets.token_hex(8)}.tmp")
    try:
        with open(name, "xb") as file:
            yield file
    finally:
        with contextlib.suppress(OSError):
            os.unlink(name)


@contextlib.contextmanager
def atomic(path: Path, inputs: Iterable[Path] = ()) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block ends without an error."""
    check_writable(path, inputs)
    target = os.path.realpath(os.path.expanduser(path))
    try:
        with _sibling(target) as file:
            if os.path.exists(target):
                os.fchmod(file.fileno(), os.stat(target).st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
            os.replace(file.name, target)
    except OSError as error:
        raise _cannot_write(path, error.strerror or error) from error

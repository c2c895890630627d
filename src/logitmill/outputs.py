"""Write files so that a reader sees the old one or the new one, and never a part."""

import contextlib
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

from logitmill.errors import Error

Path = str | os.PathLike[str]
_WORTH_SAVING = 4 << 20  # Bytes.


def _cannot_write(path: Path, reason: object) -> Error:
    return Error(f"Cannot write {os.fspath(path)!r}: {reason}.")


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse now what would fail, or destroy an input, after hours of work."""
    target = os.path.realpath(os.path.expanduser(path))
    folder = os.path.dirname(target)
    if os.path.exists(target):
        if not os.path.isfile(target):
            raise _cannot_write(path, "it is a folder or a device, not a file")
        if not os.access(target, os.W_OK):
            raise _cannot_write(path, "it is read-only")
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
def _sibling(target: str) -> Iterator[tuple[IO[bytes], Callable[[], None]]]:
    """A new file beside the target, and the function that puts it in the target's place.

    Where the system allows, it has no name until then, so that even a killed process leaves nothing behind.
    """
    name = f".logitmill-{secrets.token_hex(8)}.tmp"
    with contextlib.ExitStack() as stack:
        stack.callback(_remove, path := os.path.join(os.path.dirname(target), name))
        descriptor = _nameless_file(os.path.dirname(target))
        file = stack.enter_context(open(path if descriptor is None else descriptor, "xb"))

        def commit() -> None:
            file.flush()
            os.fsync(file.fileno())
            if descriptor is not None:  # The path is absolute. Without a src_dir_fd, Python would not follow it.
                os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
            os.replace(path, target)

        yield file, commit


def _nameless_file(folder: str) -> int | None:
    with contextlib.suppress(AttributeError, OSError):
        if os.path.isdir("/proc/self/fd"):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


@contextlib.contextmanager
def atomic(path: Path, inputs: Iterable[Path] = ()) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block ends without an error."""
    check_writable(path, inputs)
    target = os.path.realpath(os.path.expanduser(path))
    try:
        with _sibling(target) as (file, commit):
            if os.path.exists(target):
                os.fchmod(file.fileno(), os.stat(target).st_mode & 0o777)
            yield file
            commit()
    except OSError as error:
        raise _cannot_write(path, error.strerror or error) from error


@contextlib.contextmanager
def saving_alongside(file: IO[bytes]) -> Iterator[Callable[[], None]]:
    """A function to call as a long file grows. The disk then works alongside, and little is left for the end."""
    latest: Future[None] | None = None
    saved = 0

    def save() -> None:
        os.fsync(file.fileno())
        with contextlib.suppress(AttributeError, OSError):  # Its pages can then serve the rest of the file.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def start_saving() -> None:
        nonlocal latest, saved
        if file.tell() >= saved + _WORTH_SAVING and (latest is None or latest.done()):
            if latest is not None:
                latest.result()  # A fault of the disk is reported only once.
            latest, saved = pool.submit(save), file.tell()

    with ThreadPoolExecutor(1, "logitmill") as pool:
        yield start_saving
    if latest is not None:
        latest.result()

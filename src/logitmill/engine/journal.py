"""Checkpoints, as a journal of what each pass returned.

A fit is deterministic, so running it again on the recorded results brings every solver back to
the same state, bit for bit, without reading any data and without any solver knowing.

Another release, or another kind of processor, asks other questions. For those the folder also has
the latest coefficients, from which the fit starts a new journal.
"""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from logitmill.archive import NewerVersionError, read_archive, write_archive
from logitmill.errors import Error
from logitmill.kernels.columns import Array
from logitmill.outputs import atomic

_KIND, VERSION = "logitmill checkpoint", 1
_MANIFEST, _PROGRESS, _RECORDS = "manifest.zip", "progress.zip", "record-*.zip"
MOST_BYTES = 4 << 30  # Of records. Beyond it, only the latest coefficients are kept up to date.


def digest(parts: Iterable[Any]) -> str:
    """A short name for some arrays and plain values."""
    summary = hashlib.sha256()
    for part in parts:
        summary.update(part.tobytes() if hasattr(part, "tobytes") else repr(part).encode())
    return summary.hexdigest()[:24]


def environment() -> str:
    """What decides the last bits of a fit, beside its data and its settings."""
    import llvmlite.binding
    import numba
    import scipy

    import logitmill

    versions = (f"{module.__name__} {module.__version__}" for module in (logitmill, np, scipy, numba))
    return ", ".join([*versions, llvmlite.binding.get_host_cpu_name()])


class Journal:
    """Records nothing."""

    start: Array | None = None  # The coefficients that an earlier journal had got to.

    def remember[T](
        self, question: Callable[[], Iterable[Any]], compute: Callable[[], T], types: Iterable[type] = ()
    ) -> T:
        """The next result: from the record if that answers the same question, and otherwise computed.

        `types` lists the dataclasses in the result.
        """
        return compute()

    def settle[T](self, name: str, choice: T) -> T:
        """A choice that depends on the memory at hand, made once for all runs."""
        return self.remember(lambda: [name], lambda: choice)

    def note_progress(self, coef: Callable[[], Array]) -> None:
        """A solver has taken a step."""

    def close(self) -> None:
        pass


class FolderJournal(Journal):
    def __init__(self, folder: str | os.PathLike[str], data: dict[str, Any], settings: dict[str, str]) -> None:
        self._folder, self._next = Path(folder).expanduser(), 0
        self._bytes, self._has_news, self._is_full = 0, False, False
        self._name = repr(os.fspath(folder))
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds a sample of the rows.
            self._lock = os.open(self._folder, os.O_RDONLY)
        except OSError as error:
            raise Error(f"Cannot use {self._name} as the checkpoint folder: {error.strerror}.") from error
        try:
            self._claim({"data": data, "settings": settings, "environment": environment()})
        except BaseException:
            self.close()
            raise

    def _claim(self, manifest: dict[str, Any]) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"Another fit is using the checkpoint {self._name}.") from None
        for stale in self._folder.glob(".logitmill-*.tmp"):
            stale.unlink()
        earlier, progress = self._read(_MANIFEST, ()), self._read(_PROGRESS, ())
        if earlier is None:  # Each record names its fit, so they outlive a torn manifest safely. The progress does not.
            (self._folder / _PROGRESS).unlink(missing_ok=True)
        else:
            self._check_same_fit(earlier, manifest)
            self.start = earlier["start"]
            if earlier["environment"] != manifest["environment"] or (progress and not progress["is_on_record"]):
                self.start = self.start if progress is None else progress["coef"]
                for record in self._folder.glob(_RECORDS):
                    record.unlink()
        self._identity = digest([manifest, self.start])
        self._write(_MANIFEST, manifest | {"start": self.start})
        if progress and not progress["is_on_record"]:
            (self._folder / _PROGRESS).unlink(missing_ok=True)

    def _check_same_fit(self, earlier: dict[str, Any], manifest: dict[str, Any]) -> None:
        for part, what in (("data", "other data"), ("settings", "other settings")):
            was, now = earlier[part], manifest[part]
            # Releases differ in the settings that they have.
            is_lenient = part == "settings" and earlier["environment"] != manifest["environment"]
            keys = was.keys() & now.keys() if is_lenient else was.keys() | now.keys()
            for key in sorted(key for key in keys if was.get(key) != now.get(key))[:1]:
                change = f"{key} was {was.get(key)} and is now {now.get(key)}"
                if part == "data":
                    change = f"{key} {'is new' if key not in was else 'is gone' if key not in now else 'has changed'}"
                raise Error(f"The checkpoint {self._name} is from {what}: {change}. Delete it, or use another folder.")

    def _read(self, name: str, types: Iterable[type]) -> Any:
        try:
            return read_archive(self._folder / name, _KIND, VERSION, types)
        except NewerVersionError as error:
            raise Error(f"The checkpoint {self._name} {error}. Upgrade logitmill.") from None
        except Exception:  # Absent or torn: either way, the fit goes on from the record before.
            return None

    def _write(self, name: str, content: Any) -> None:
        with atomic(self._folder / name) as file:
            write_archive(file, _KIND, VERSION, content)

    def remember[T](
        self, question: Callable[[], Iterable[Any]], compute: Callable[[], T], types: Iterable[type] = ()
    ) -> T:
        name, key = f"record-{self._next:06}.zip", digest([self._identity, *question()])
        self._next += 1
        record = self._read(name, types)
        if record is None or record["question"] != key:
            del record
            record, self._has_news = {"question": key, "answer": compute()}, True
            if self._bytes > MOST_BYTES:
                self._is_full = True
            else:
                self._write(name, record)
        self._bytes += 0 if self._is_full else (self._folder / name).stat().st_size
        answer: T = record["answer"]
        return answer

    def note_progress(self, coef: Callable[[], Array]) -> None:
        if self._has_news and np.isfinite(values := coef()).all():  # A replayed step is behind what is noted.
            self._write(_PROGRESS, {"coef": values, "is_on_record": not self._is_full})
        self._has_news = False

    def close(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)  # A child that was forked meanwhile shares the lock.
        os.close(self._lock)

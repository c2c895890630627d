"""The container of model files and checkpoints: a ZIP of one JSON header and NumPy arrays. No pickle."""

import dataclasses
import json
import math
import os
import zipfile
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

_HEADER = "header.json"


def write_archive(file: IO[bytes], kind: str, version: int, content: Any) -> None:
    """`content` is made of dataclasses, lists, tuples, dictionaries, ranges, numeric arrays and scalars."""
    arrays: list[Any] = []

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"array": f"{len(arrays) - 1}.npy"}
        if dataclasses.is_dataclass(value):
            fields = {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
            return {"type": type(value).__name__, "fields": fields}
        if isinstance(value, dict):
            return {"pairs": [[plain(key), plain(item)] for key, item in value.items()]}
        if isinstance(value, range):
            return {"range": [value.start, value.stop]}
        if isinstance(value, list | tuple):
            items = [plain(item) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        return value.item() if isinstance(value, np.generic) else value

    header = json.dumps({"format": kind, "version": version, "content": plain(content)})
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=array.nbytes > 1 << 30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


class NewerVersionError(Exception):
    pass


def _read_array(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Any:
    with archive.open(info) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"{info.filename} is not in version 1.0 of NumPy's format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        # NumPy allocates what the shape asks for. And only reading to the very end checks the CRC.
        if dtype.kind not in "biuf" or member.tell() + math.prod(shape) * dtype.itemsize != info.file_size:
            raise ValueError(f"{info.filename} does not hold the numbers that it declares")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


def _checked_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Together they are no larger than the file."""
    members = archive.infolist()
    assert archive.fp is not None
    if any(each.compress_type != zipfile.ZIP_STORED or each.compress_size != each.file_size for each in members):
        raise ValueError("it has compressed members")
    if sum(each.file_size for each in members) > archive.fp.seek(0, os.SEEK_END):
        raise ValueError("its members are larger than it is")
    return {each.filename: each for each in members}


def read_archive(file: Any, kind: str, newest_version: int, types: Iterable[type], has_ranges: bool = True) -> Any:
    """Builds only the given dataclasses. Damage raises whatever the library that meets it does."""
    known = {cls.__name__: cls for cls in types}
    with zipfile.ZipFile(file) as archive:
        unread = _checked_members(archive)

        def rich(value: Any) -> Any:
            match value:
                case list():
                    return [rich(item) for item in value]
                case {"array": name}:
                    return _read_array(archive, unread.pop(name))
                case {"type": name, "fields": fields}:
                    return known[name](**{field: rich(item) for field, item in fields.items()})
                case {"pairs": pairs}:
                    return {rich(key): rich(item) for key, item in pairs}
                case {"range": bounds} if has_ranges:
                    return range(*bounds)
                case {"tuple": items}:
                    return tuple(rich(items))
            return value

        header = json.loads(archive.read(_HEADER))
        if header["format"] != kind:
            raise ValueError(f"it is a {header['format']!r}")
        if type(header["version"]) is not int or header["version"] < 1:
            raise ValueError(f"its version is {header['version']!r}")
        if header["version"] > newest_version:
            raise NewerVersionError(
                f"has format version {header['version']}, and this release reads up to {newest_version}"
            )
        return rich(header["content"])

"""The container of model files and checkpoints: a ZIP of one JSON header and NumPy arrays. No pickle."""

import dataclasses
import json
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


def read_archive(file: Any, kind: str, newest_version: int, types: Iterable[type]) -> Any:
    """Builds only the given dataclasses. Damage raises whatever the library that meets it does."""
    known = {cls.__name__: cls for cls in types}
    with zipfile.ZipFile(file) as archive:
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("it has compressed members")

        def rich(value: Any) -> Any:
            match value:
                case list():
                    return [rich(item) for item in value]
                case {"array": name}:
                    with archive.open(name) as member:
                        array = np.lib.format.read_array(member, allow_pickle=False)
                        if member.read(1):  # Reaching the end is what checks the CRC.
                            raise ValueError(f"{name} is too long")
                        return array
                case {"type": name, "fields": fields}:
                    return known[name](**{field: rich(item) for field, item in fields.items()})
                case {"pairs": pairs}:
                    return {rich(key): rich(item) for key, item in pairs}
                case {"range": bounds}:
                    return range(*bounds)
                case {"tuple": items}:
                    return tuple(rich(items))
            return value

        header = json.loads(archive.read(_HEADER))
        if header["format"] != kind:
            raise ValueError(f"it is a {header['format']!r}")
        if header["version"] > newest_version:
            raise NewerVersionError(
                f"has format version {header['version']}, and this release reads up to {newest_version}"
            )
        return rich(header["content"])

"""Model files: safetensors, with everything that is not a tensor as JSON in the metadata.

The JSON is a tree of records. Each names its `kind`, and a schema says which class and keys that stands for.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import Field, fields
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ftalign.io.atomic import write_whole
from ftalign.io.format_1 import migrated

FORMAT_VERSION = 2
MALFORMED = (SafetensorError, ValueError, KeyError, TypeError, RecursionError)


class Kind(NamedTuple):
    """A dataclass, and the file's key for each of its fields, in their order."""

    cls: type
    keys: str

    def pairs(self) -> Iterator[tuple[str, Field]]:
        return zip(self.keys.split(), fields(self.cls), strict=True)


type Schema = Mapping[str, Kind]


class ModelFileError(ValueError):
    """A file that is not a whole ftalign model. The message names the file and the cause."""


def write_records(value: object, path: str | PathLike[str], schema: Schema) -> None:
    tensors: dict[str, Tensor] = {}
    structure = json.dumps(_pack(value, "model", tensors, {kind.cls: (name, kind) for name, kind in schema.items()}))
    # One metadata entry, because safetensors orders several at random and equal models should be equal files.
    header = {"format_version": FORMAT_VERSION, "crc32": _checksum(structure, tensors), "model": structure}
    write_whole(Path(path), safetensors.torch.save(tensors, {"ftalign": json.dumps(header)}), durable=True)


def read_records[Stored](path: str | PathLike[str], expected: type[Stored], schema: Schema) -> Stored:
    """What a file holds, on the CPU."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["ftalign"])
            version, structure, checksum = int(header["format_version"]), header["model"], header["crc32"]
            # Copies, since the file is mapped into memory and may be overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except MALFORMED as error:
        raise ModelFileError(f"{path}: not an ftalign model file, or it is damaged or cut off") from error
    if version > FORMAT_VERSION:
        raise ModelFileError(f"{path}: has model format {version}, and this ftalign reads {FORMAT_VERSION}; upgrade it")
    try:
        if _checksum(structure, tensors) != checksum:
            raise ValueError("its checksum does not match")
        tree = json.loads(structure)
        value = _unpack(migrated(tree, tensors.keys()) if version == 1 else tree, tensors, schema)
    except MALFORMED as error:
        raise ModelFileError(f"{path}: the model file is damaged ({error})") from error
    if not isinstance(value, expected):
        raise ModelFileError(f"{path}: holds a {type(value).__name__}, not a {expected.__name__}")
    return value


def _checksum(structure: str, tensors: dict[str, Tensor]) -> int:
    checksum = zlib.crc32(structure.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.numpy().tobytes(), checksum)
    return checksum


def _pack(value: Any, place: str, tensors: dict[str, Tensor], kinds: dict[type, tuple[str, Kind]]) -> Any:
    """Plain JSON values. Each tensor goes into `tensors`, under its place in the tree."""
    if isinstance(value, Tensor):
        value = value.cpu()
        lossless = value.is_floating_point() and torch.equal(value.half().float(), value)
        tensors[place] = (value.half() if lossless else value).clone(memory_format=torch.contiguous_format)
        return {"kind": "tensor", "name": place}
    if type(value) in kinds:
        name, kind = kinds[type(value)]
        items = ((key, getattr(value, field.name), field.default) for key, field in kind.pairs())
        stated = {key: item for key, item, default in items if item is not default}
        return {"kind": name} | {key: _pack(item, f"{place}.{key}", tensors, kinds) for key, item in stated.items()}
    if isinstance(value, nn.ModuleList):
        return {"kind": "list", "items": [_pack(item, f"{place}.{n}", tensors, kinds) for n, item in enumerate(value)]}
    return {"kind": "table", "entries": value} if isinstance(value, Mapping) else value


def _unpack(value: Any, tensors: dict[str, Tensor], schema: Schema) -> Any:
    """The reverse of `_pack`. A file can only choose among the schema's classes."""
    match value:
        case {"kind": "tensor", "name": name}:
            return tensors[name].float() if tensors[name].is_floating_point() else tensors[name]
        case {"kind": "list", "items": items}:
            return [_unpack(item, tensors, schema) for item in items]
        case {"kind": "table", "entries": entries}:
            return entries
        case {"kind": name}:
            stated = {field.name: value[key] for key, field in schema[name].pairs() if key in value}
            return schema[name].cls(**{field: _unpack(item, tensors, schema) for field, item in stated.items()})
    return tuple(value) if isinstance(value, list) else value

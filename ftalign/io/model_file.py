"""Model files: safetensors, with everything that is not a tensor as JSON in the metadata."""

import json
import zlib
from dataclasses import fields, is_dataclass
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from ftalign.io.atomic import write_whole

FORMAT_VERSION = 1
Stored = TypeVar("Stored", bound=nn.Module)


class ModelFileError(ValueError):
    """A file that is not a whole ftalign model. The message names the file and the cause."""


def write_model(model: nn.Module, path: str | PathLike[str]) -> None:
    tensors: dict[str, Tensor] = {}
    structure = json.dumps(_pack(model, "model", tensors))
    # One metadata entry, because safetensors orders several at random and equal models should be equal files.
    header = {"format_version": FORMAT_VERSION, "crc32": _checksum(structure, tensors), "model": structure}
    write_whole(Path(path), safetensors.torch.save(tensors, {"ftalign": json.dumps(header)}), durable=True)


def read_model(path: str | PathLike[str], kind: type[Stored]) -> Stored:
    """The model in a file, on the CPU."""
    with Path(path).open("rb") as file:
        # The header is looked at first, so that some other huge file is refused unread.
        try:
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(json.loads(file.read(min(size, 1 << 24)))["__metadata__"]["ftalign"])
            version, structure, checksum = header["format_version"], header["model"], header["crc32"]
        except (ValueError, KeyError, TypeError) as error:
            raise ModelFileError(f"{path}: not an ftalign model file, or its header is damaged") from error
    if version != FORMAT_VERSION:
        raise ModelFileError(f"{path}: has model format {version}, and this ftalign reads {FORMAT_VERSION}; upgrade it")
    try:
        tensors = safetensors.torch.load(Path(path).read_bytes())
        if _checksum(structure, tensors) != checksum:
            raise ValueError("its checksum does not match")
        return _unpack(kind, json.loads(structure), tensors)
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise ModelFileError(f"{path}: the model file is damaged or cut off ({error})") from error


def _checksum(structure: str, tensors: dict[str, Tensor]) -> int:
    checksum = zlib.crc32(structure.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.numpy().tobytes(), checksum)
    return checksum


def _pack(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """Dataclasses as plain JSON values, in which each tensor is replaced by its name in `tensors`."""
    if isinstance(value, Tensor):
        value = value.cpu()
        lossless = value.is_floating_point() and torch.equal(value.half().float(), value)
        tensors[name] = (value.half() if lossless else value).clone(memory_format=torch.contiguous_format)
        return name
    if is_dataclass(value):
        packed = {f.name: _pack(getattr(value, f.name), f"{name}.{f.name}", tensors) for f in fields(value)}
        return {"kind": type(value).__name__, **packed}
    if isinstance(value, nn.ModuleList):
        return [_pack(item, f"{name}.{index}", tensors) for index, item in enumerate(value)]
    return value


def _unpack(kind: Any, value: Any, tensors: dict[str, Tensor]) -> Any:
    """The reverse of `_pack`. The file can only choose among the types in the annotations."""
    if value is None:
        return None
    if isinstance(kind, UnionType) and is_dataclass(get_args(kind)[0]):
        kind = {option.__name__: option for option in get_args(kind)}[value["kind"]]
    if kind in (Tensor, Tensor | None):
        return tensors[value].float() if tensors[value].is_floating_point() else tensors[value]
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{f.name: _unpack(f.type, value[f.name], tensors) for f in fields(kind)})
    if get_origin(kind) is list:
        return [_unpack(get_args(kind)[0], item, tensors) for item in value]
    return tuple(value) if get_origin(kind) is tuple else value

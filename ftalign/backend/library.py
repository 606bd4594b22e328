"""Loading and calling a step that AOTInductor has built.

torch's public loader would import the compiler and probe the processor, which takes many seconds.
"""

import ctypes
import os
import pickle
from collections.abc import Callable
from ctypes import c_char_p, c_size_t, c_void_p, py_object
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import torch
from torch import Tensor
from torch._C import _aoti

from ftalign.backend.chunks import columns_of, with_columns

# The step's result, with True in the place of each tensor.
RESULT = "result.pickle"
# Calls that can be under way at once. On a GPU, one more would wait for the oldest to finish.
CALLS = {"cpu": max(os.cpu_count() or 1, 4), "cuda": 4}
# In bytes: Triton's kernels are built for inputs that start at multiples of this.
ALIGNMENT = 16

_address = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))


class Library:
    """From the content of a zip file, whose checksums are tested. Threads can share one."""

    def __init__(self, code: bytes, device: torch.device) -> None:
        self.folder, self.device = TemporaryDirectory(prefix="ftalign-", ignore_cleanup_errors=True), device
        try:
            with ZipFile(BytesIO(code)) as files:
                files.extractall(self.folder.name)
                self.result = pickle.loads(files.read(RESULT))
            (path,) = (path for path in Path(self.folder.name).iterdir() if path.suffix in (".so", ".pyd"))
            self.run = self._link(path)
        finally:
            if device.type == "cpu":  # A GPU's kernels are read at their first launch.
                self.folder.cleanup()

    def __call__(self, tensors: list[Tensor]) -> Any:
        """The step's result for the contiguous columns of its arguments, whose types and shapes are not checked."""
        if self.device.type == "cuda":
            tensors = [tensor.clone() if tensor.data_ptr() % ALIGNMENT else tensor for tensor in tensors]
        try:
            return with_columns(self.result, iter(self.run(tensors)))
        except RuntimeError as error:
            # The code hides the cause. It has run before, and checks nothing but its allocations.
            raise MemoryError("compiled code failed, most likely for want of memory") from error

    def _link(self, path: Path) -> Callable[[list[Tensor]], list[Tensor]]:
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                return _aoti.AOTIModelContainerRunnerCuda(
                    str(path), CALLS["cuda"], str(self.device), str(path.parent)
                ).run
        # This file lists the operators that the code leaves to torch's runner.
        if path.with_suffix(".json").exists():
            return _aoti.AOTIModelContainerRunnerCpu(str(path), CALLS["cpu"]).run
        return _without_gil(path, sum(column is not None for column in columns_of(self.result)))


def _without_gil(path: Path, results: int) -> Callable[[list[Tensor]], list[Tensor]]:
    """Through the C interface of torch/csrc/inductor/aoti_runtime/interface.h, since torch's runner holds the GIL."""
    library, container = ctypes.CDLL(str(path)), c_void_p()
    create, call = library.AOTInductorModelContainerCreateWithDevice, library.AOTInductorModelContainerRun
    create.argtypes = c_void_p, c_size_t, c_char_p, c_char_p
    call.argtypes = c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_void_p
    if create(ctypes.byref(container), CALLS["cpu"], b"cpu", None):
        raise OSError("compiled code could not be loaded")

    def run(tensors: list[Tensor]) -> list[Tensor]:
        # The code takes over the handles of its inputs, and hands over those of its outputs.
        handles = [_address(capsule, None) for capsule in _aoti.unsafe_alloc_void_ptrs_from_tensors(tensors)]
        inputs, outputs = (c_void_p * len(handles))(*handles), (c_void_p * results)()
        if call(container, inputs, len(handles), outputs, results, None, None):
            raise RuntimeError("AOTInductorModelContainerRun failed")
        return _aoti.alloc_tensors_by_stealing_from_void_ptrs([_capsule(handle, None, None) for handle in outputs])

    return run

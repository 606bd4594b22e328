"""Tensors that claim to be on a GPU and compute on the CPU.

Unlike torch's fake tensors they hold values, so whole calls and whole trainings run. They raise when devices mix,
and count what a GPU would be asked to do. They say nothing of speed, or of CUDA's own kernels.
"""

import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest.mock import Mock, patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ftalign.backend import transfer
from ftalign.kernels import primitives, pyramid_plan
from ftalign.models.detector import atlas, canvas

GPU = torch.device("cuda", 0)
# Their results or their checks are read by the host.
WAITING = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2", "unique_dim", "bincount"}
WAITING |= {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# They read no more of their first argument than they pick from it, and these read nothing of it.
PICKING = {"index", "index_select", "gather", "_embedding_bag_forward_only"}
OVERWRITING = {"copy_", "fill_", "zero_"}
NO_LAUNCH = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "record_stream"}


class OnGpu(Tensor):
    held: Tensor
    __torch_function__: Any = torch._C._disabled_torch_function_impl

    def __new__(cls, held: Tensor) -> OnGpu:
        offset = held.storage_offset()
        made = Tensor._make_wrapper_subclass(cls, held.shape, held.stride(), offset, dtype=held.dtype, device=GPU)
        made.held = held
        return made

    __torch_dispatch__: Any = classmethod(lambda cls, *call: SimulatedGpu().__torch_dispatch__(*call))

    def tolist(self) -> Any:
        return self.cpu().tolist()


class SimulatedGpu(TorchDispatchMode):
    """Counts `operations` on the GPU, `waits` for it, and the `host` operations beside them, all by name.

    In bytes, `moved` is what those operations read and write, with no help from a cache, and `peak` the most that
    their tensors have `held`, without any library's workspace.
    """

    def __init__(self) -> None:
        super().__init__()
        self.operations, self.waits, self.host = Counter[str](), Counter[str](), Counter[str]()
        self.moved = self.held = self.peak = 0
        self._storages: set[int] = set()

    def __torch_dispatch__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name, options = function.overloadpacket.__name__, dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, options)) if isinstance(leaf, Tensor)]
        from_gpu = any(isinstance(tensor, OnGpu) for tensor in tensors)
        to_gpu = from_gpu if options.get("device") is None else options["device"].type == "cuda"
        if name == "record_stream":
            return None
        if name == "copy_":
            to_gpu, from_gpu = (isinstance(tensor, OnGpu) for tensor in args[:2])
        if name in ("copy_", "_to_copy"):
            if from_gpu != to_gpu and (from_gpu or not (options.get("non_blocking") or any(args[2:]))):
                self.waits["download" if from_gpu else "upload"] += 1
        elif from_gpu and "_like" not in name and not name.startswith("new_"):
            self._check(name, args, tensors)
        if not function.is_view and name not in NO_LAUNCH:
            (self.operations if to_gpu else self.host)[name] += 1
        options |= {
            key: value for key, value in (("device", torch.device("cpu")), ("pin_memory", False)) if key in options
        }
        held_args, held_options = tree_map_only(OnGpu, lambda tensor: tensor.held, (args, options))
        result = function(*held_args, **held_options)
        if to_gpu and not function.is_view:
            self._measure(name, tensors, [made for made in tree_leaves(result) if isinstance(made, Tensor)])
        given = {id(tensor.held if isinstance(tensor, OnGpu) else tensor): tensor for tensor in tensors}
        return tree_map_only(Tensor, lambda made: given.get(id(made), OnGpu(made) if to_gpu else made), result)

    def _measure(self, name: str, given: list[Tensor], made: list[Tensor]) -> None:
        for storage in (tensor.untyped_storage() for tensor in made):
            if id(storage) not in self._storages:
                self._storages.add(id(storage))
                self.held += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage), storage.nbytes())
        self.peak = max(self.peak, self.held)
        if name not in NO_LAUNCH:
            read, written = [_bytes(tensor) for tensor in given], sum(map(_bytes, made))
            if read and (name in OVERWRITING or "_like" in name or name.startswith("new_")):
                read[0] = 0
            elif name in PICKING:
                read[0] = min(read[0], written)
            self.moved += sum(read) + written

    def _release(self, storage: int, size: int) -> None:
        self._storages.remove(storage)
        self.held -= size

    def _check(self, name: str, args: tuple, tensors: list[Tensor]) -> None:
        strays = [tensor for tensor in tensors if not isinstance(tensor, OnGpu) and tensor.ndim]
        if name in INDEXING and isinstance(args[0], OnGpu):
            index = [part for part in args[1] if part is not None]
            self.waits["index"] += sum(not isinstance(part, OnGpu) or part.dtype == torch.bool for part in index)
            strays = [tensor for tensor in strays if not any(tensor is part for part in index)]
        if strays:
            raise RuntimeError(f"{name} was given tensors on two devices")
        if name in ("mm", "bmm", "addmm", "baddbmm") and not tensors[0].is_floating_point():
            raise RuntimeError(f"{name} has no CUDA kernel for integers")
        if name.endswith("_aa") and not tensors[0].is_floating_point():
            raise RuntimeError(f"{name} has no CUDA kernel for integers")
        if name in WAITING or (name == "repeat_interleave" and len(args) == 1):
            self.waits[name] += 1


def _bytes(tensor: Tensor) -> int:
    """Elements that a view repeats count once."""
    reach = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return max(0, min(tensor.numel(), reach)) * tensor.element_size()


@contextmanager
def simulated_gpu() -> Iterator[SimulatedGpu]:
    """Within this, "cuda" is such a GPU. It is for machines without a real one."""
    stream, threads = Mock(device=GPU), torch.get_num_threads()
    stand_ins = {
        "torch.cuda._lazy_init": lambda: None,
        "torch.cuda.device_count": lambda: 1,
        "torch.cuda.current_stream": lambda device=None: stream,
        "torch.cuda.Stream": lambda device: stream,
        "torch.cuda.stream": nullcontext,
        "torch.Tensor.record_stream": lambda tensor, user: None,
        # In inference mode, a subclass cannot make views of ordinary tensors.
        "torch.inference_mode": torch.no_grad,
    }
    with ExitStack() as stack:
        for target, stand_in in stand_ins.items():
            stack.enter_context(patch(target, stand_in))
        torch._C._ensureCUDADeviceGuardSet()
        torch._C._set_only_lift_cpu_tensors(True)
        stack.callback(torch._C._set_only_lift_cpu_tensors, False)
        torch.set_num_threads(1)  # A mode holds only on its own thread.
        stack.callback(torch.set_num_threads, threads)
        stack.callback(forget_plans)
        yield stack.enter_context(SimulatedGpu())


def forget_plans() -> None:
    """Drop the tensors that ftalign keeps for later calls."""
    for kept in (
        pyramid_plan.plan_pyramid,
        atlas._kept_windows,
        canvas._kept_stencils,
        primitives._kept,
        transfer._side_stream,
    ):
        kept.cache_clear()

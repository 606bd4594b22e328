"""Generating and building a step's Triton kernels for an H100, on a machine without a GPU.

This needs torch's private interfaces. It shows that the kernels compile, and nothing of what they compute.
"""

import gc
import logging
import re
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from torch._inductor.codecache import PyCodeCache
from torch._subclasses.fake_tensor import FakeTensorMode
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ftalign.backend import building
from ftalign.backend.chunks import columns_of, with_columns

H100 = SimpleNamespace(
    name="H100",
    gcnArchName="",
    major=9,
    minor=0,
    warp_size=32,
    multi_processor_count=132,
    regs_per_multiprocessor=1 << 16,
    max_threads_per_block=1024,
    max_threads_per_multi_processor=2048,
    total_memory=80 << 30,
    L2_cache_size=50 << 20,
)
# Folding would compute on the GPU.
OPTIONS = {"joint_graph_constant_folding": False, "force_disable_caches": True, "compile_threads": 1}


class Generated(BaseException):
    """Ends the compilation, past its handlers, before it would need a GPU."""


def _generate(graph):
    graph.codegen()
    raise Generated


def triton_sources(job):
    """The source of each different kernel, for the job with its tensors on a GPU."""
    sources = set()

    def define(scheduling, source, *_):
        sources.add(re.sub(r"(Placeholder\.)?(KERNEL|DESCRIPTIVE)_NAME", "kernel", source))
        return "kernel"

    stand_ins = {
        "torch.cuda._lazy_init": lambda: None,
        "torch.cuda.current_device": lambda: 0,
        "torch.cuda.device_count": lambda: 1,
        "torch.cuda.get_device_properties": lambda device=None: H100,
        "torch.cuda._get_device_properties": lambda device: H100,
        "torch.utils._triton.triton_hash_with_backend": lambda: H100.name,
        "torch._inductor.scheduler.has_triton": lambda *_: True,
        "torch._inductor.codegen.triton.TritonScheduling.define_kernel": define,
        "torch._inductor.graph.GraphLowering.constant_name": lambda graph, name, device: name,
        "torch._inductor.graph.GraphLowering.compile_to_module": _generate,
    }
    with ExitStack() as stack, torch.no_grad():
        for target, stand_in in stand_ins.items():
            stack.enter_context(patch(target, stand_in, create=True))
        # Collecting garbage and capturing the compiler's logs would only slow it.
        gc.disable()
        stack.callback(gc.enable)
        logging.disable(logging.INFO)
        stack.callback(logging.disable, logging.NOTSET)
        torch._C._ensureCUDADeviceGuardSet()
        with FakeTensorMode():
            given = (column for column in columns_of(job.tables) if column is not None)
            there = [torch.empty(column.shape, dtype=column.dtype, device="cuda:0") for column in given]
        graph = building.trace(job._replace(tables=with_columns(job.tables, iter(there)))).module(check_guards=False)
        inputs = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
        with suppress(Generated):
            torch._inductor.compile(graph, inputs, building.known_options() | OPTIONS)
    return sources


def cubin(source):
    with patch("torch._inductor.runtime.triton_helpers.set_driver_to_gpu"):
        kernel = PyCodeCache.load(source.replace("#pragma CMT", "#")).kernel
    meta, config = kernel.triton_meta, kernel.configs[0]
    code = ASTSource(kernel.fn, meta["signature"], meta["constants"] | config.kwargs, meta["configs"][0])
    return triton.compile(code, GPUTarget("cuda", 90, H100.warp_size), {"num_warps": config.num_warps}).asm["cubin"]

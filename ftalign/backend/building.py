"""The process that builds steps with `torch.export` and AOTInductor, and checks them against their eager results."""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import cache
from importlib import import_module
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import torch
from torch import Tensor, nn
from torch._inductor import aoti_compile_and_package, list_options
from torch.export import Dim, ExportedProgram

from ftalign.backend.builder import CODE, FAILURE, JOB, BuildError, Job, compiler
from ftalign.backend.chunks import columns_of, map_columns, with_columns
from ftalign.backend.compiling import TRACING
from ftalign.backend.library import RESULT, Library

OPTIONS: dict[str, Any] = {
    # Threads share the cores, each with pictures of its own.
    "cpp.threads": 1,
    "cpp.enable_floating_point_contract_flag": "fast",
    # `take` keeps indices in range, and `materialise` says what to keep in memory.
    "assert_indirect_indexing": False,
    "size_asserts": False,
    "realize_acc_reads_threshold": 32,
    "realize_opcount_threshold": 200,
    "unroll_reductions_threshold": 9,
    # These only shorten the build.
    "cpp.vec_isa_ok": True,
    "shape_padding": False,
    "aot_inductor.enable_line_tables": False,
    "aot_inductor.compile_wrapper_opt_level": "O0",
}
IDLE_SECONDS = 30
# A check's trials, the grey levels of noise in all but the first, and the share of a row's values that is rounding.
TRIALS, NOISE, ROUNDING = 8, 16, 3e-3


class _Flat(nn.Module):
    """A job's step, from tensors to tensors."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.run = lambda tensors: job.step(*with_columns(job.tables, iter(tensors)))

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(_tensors(self.run(tensors)))


def trace(job: Job) -> ExportedProgram:
    import_module("torch._inductor.inductor_prims")  # It defines the operator behind `materialise`.
    # Copies, since export takes arguments that are one tensor today to be one always.
    tensors, context = [tensor.clone() for tensor in _tensors(job.tables)], copy_context()
    dynamic = [dict.fromkeys(dims, Dim.DYNAMIC) for dims in job.dynamic] + [{}] * (len(tensors) - len(job.dynamic))
    context.run(TRACING.set, True)
    torch.fx.config.do_not_emit_stack_traces = True
    return context.run(torch.export.export, _Flat(job), (tensors,), dynamic_shapes=(dynamic,), strict=False)


def known_options() -> dict[str, Any]:
    """Each release of torch refuses the options that it lacks."""
    options = OPTIONS | {"cpp.extra_cflags": _whole_vector_copies()}
    return {name: options[name] for name in options.keys() & list_options()}


@cache
def _whole_vector_copies() -> list[str]:
    """GCC's flags, if the compiler takes them. It would copy integer vectors in halves, which stalls each load."""
    bits = 512 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 256
    flags = [f"-mmove-max={bits}", f"-mstore-max={bits}"]
    return [] if subprocess.run([compiler(), *flags, "-fsyntax-only", "-xc++", os.devnull]).returncode else flags


def compile_job(job: Job) -> bytes:
    """The content of a `Library`, unchecked."""
    result, package, code = map_columns(lambda _: True, job.step(*job.tables)), BytesIO(), BytesIO()
    aoti_compile_and_package(trace(job), package_path=package, inductor_configs=known_options())
    with ZipFile(package) as built, ZipFile(code, "w", ZIP_DEFLATED) as kept:
        kept.writestr(RESULT, pickle.dumps(result))
        for path in map(PurePosixPath, built.namelist()):
            if path.name.endswith((".so", ".pyd", ".cubin", ".wrapper.json")):
                kept.writestr(path.name, built.read(str(path)))
    return code.getvalue()


def check(job: Job, library: Callable[[list[Tensor]], Any]) -> None:
    """Raise `BuildError` unless the code gives the eager results.

    A fit that never settles magnifies rounding, and a blank picture leaves ties. So the pixels get noise, and each row
    must agree in some trial, and most rows in most. A fault in the code shows in every trial.
    """
    eager, (first, *others), agreed = _Flat(job), _tensors(job.tables), []
    torch.manual_seed(0)
    for trial in range(TRIALS):
        tensors = [_noisy(first) if trial else first, *others]
        pairs = zip(_tensors(library(tensors)), eager(tensors), strict=True)
        agreed.append([_agreeing_rows(found, expected) for found, expected in pairs])
    for number, rows in enumerate(map(torch.stack, zip(*agreed, strict=True))):
        if not rows.any(0).all() or rows.float().mean() < 0.5:
            raise BuildError(f"its compiled code disagreed with the eager code on result {number}")


def _tensors(tables: Any) -> list[Tensor]:
    return [column.contiguous() for column in columns_of(tables) if column is not None]


def _noisy(pixels: Tensor) -> Tensor:
    room = pixels.clamp_max(255 - NOISE) if pixels.dtype == torch.uint8 else pixels
    return room + torch.randint_like(pixels, NOISE)


def _agreeing_rows(found: Tensor, expected: Tensor) -> Tensor:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        raise BuildError(f"its compiled code gave {found.dtype} {found.shape} for {expected.dtype} {expected.shape}")
    first, second = (values.reshape(len(values), -1).double() for values in (found, expected))
    scale = second.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True).clamp_min(1)
    # Bytes are rounded levels, and other integers are exact.
    allowed = ROUNDING * scale if expected.is_floating_point() else int(expected.dtype == torch.uint8)
    return (((first - second).abs() <= allowed) | (first == second) | (first.isnan() & second.isnan())).all(1)


def _serve(folder: Path) -> None:
    try:
        job = torch.load(folder / JOB, weights_only=False)
        with torch.no_grad(), torch.cuda.device(job.device if job.device.type == "cuda" else -1):
            check(job, Library(code := compile_job(job), job.device))
        (folder / CODE).write_bytes(code)
    except BuildError as error:
        (folder / FAILURE).write_text(str(error), encoding="utf-8")
    except Exception as error:
        cause = f"it could not be built: {type(error).__name__}: {str(error).strip()}"
        (folder / FAILURE).write_text(cause if len(cause) < 2000 else f"{cause[:500]} ... {cause[-1500:]}", "utf-8")
    torch.cuda.empty_cache()


def main() -> None:
    """Serve each folder that a line of input names, and answer with a line."""
    answers = os.dup(1)
    os.dup2(2, 1)  # The compilers print there too.
    gc.disable()  # It would walk the compiler's graphs again and again, and free little.
    while True:
        (idle := threading.Timer(IDLE_SECONDS, os._exit, [0])).start()
        if not (line := sys.stdin.buffer.readline()):
            os._exit(0)
        idle.cancel()
        _serve(Path(os.fsdecode(line[:-1])))
        os.write(answers, b"\n")
        gc.collect()


if __name__ == "__main__":
    main()

"""Having a step built by another process.

Tracing patches torch for every thread, the compiler takes a gigabyte, and wrongly built code can crash.
"""

import atexit
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from ftalign.backend.chunks import first_column

JOB, CODE, FAILURE = "job.pt", "code.zip", "failure.txt"
# By the process that started them, since a fork must not share its parent's. One waits a while for further steps.
_IDLE: dict[int, subprocess.Popen[bytes]] = {}


class BuildError(Exception):
    """A step could not be built, or its code gave wrong results."""


class Job(NamedTuple):
    """As the arguments of `run_compiled`."""

    step: Callable[..., Any]
    dynamic: tuple[tuple[int, ...], ...]
    tables: tuple[Any, ...]

    @property
    def device(self) -> torch.device:
        return first_column(self.tables).device


def compiler() -> str:
    """The command that torch runs for C++."""
    return os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))


def build(job: Job) -> bytes:
    """The content of a `Library` that has agreed with the eager step."""
    with TemporaryDirectory(prefix="ftalign-") as name:
        folder, idle = Path(name), _IDLE.pop(os.getpid(), None)
        torch.save(job, folder / JOB)
        if not (idle and _served(idle, folder)) and not _served(builder := _start(), folder):
            raise BuildError(f"the compiler's process ended with status {builder.returncode}")
        if (folder / FAILURE).exists():
            raise BuildError((folder / FAILURE).read_text(encoding="utf-8"))
        return (folder / CODE).read_bytes()


def _start() -> subprocess.Popen[bytes]:
    command, pipe = [sys.executable, "-P", "-m", "ftalign.backend.building"], subprocess.PIPE
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path)}
    return subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)


def _served(builder: subprocess.Popen[bytes], folder: Path) -> bool:
    assert builder.stdin and builder.stdout
    answer = b""
    try:
        with suppress(BrokenPipeError):
            builder.stdin.write(bytes(folder) + b"\n")
            answer = builder.stdout.readline()
    finally:
        if answer:
            _IDLE[os.getpid()] = builder
        else:
            _stop(builder)
    return bool(answer)


def _stop(builder: subprocess.Popen[bytes]) -> None:
    with builder:
        builder.kill()


@atexit.register
def _stop_idle() -> None:
    if idle := _IDLE.pop(os.getpid(), None):
        _stop(idle)

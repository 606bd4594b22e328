"""Compiled code, kept in the user's cache folder as one zip file for each step."""

import os
import platform
import shutil
import sys
import zlib
from contextlib import ExitStack, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from zipfile import BadZipFile

import torch
from filelock import FileLock

from ftalign.backend.builder import BuildError, Job, build, compiler
from ftalign.backend.library import Library

# What unzipping and linking raise for a file that is missing, cut short or altered.
UNUSABLE = (OSError, BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError)


def cache_folder(device: torch.device) -> Path:
    """For this source of ftalign, this torch, and this processor or GPU."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path's may raise)
    return Path(os.environ.get("FTALIGN_CACHE") or Path(caches, "ftalign"), f"{device.type}-{_platform_key(device)}")


def check_compiler(device: torch.device) -> None:
    """Raise `OSError` if there is neither a compiler nor any code that was built before."""
    if not shutil.which(compiler()) and not any(cache_folder(device).glob("*.zip")):
        raise OSError(
            f"compiling needs a C++ compiler, and {compiler()} was not found; install it, or run without compiling"
        )


def library_for(job: Job, name: str, key: str) -> Library:
    """The job's code from the cache, or else newly built and, if the folder can be written, kept there."""
    path = cache_folder(job.device) / f"{name.strip('_')}-{_digest(key.encode())}.zip"
    with suppress(*UNUSABLE):
        return Library(path.read_bytes(), job.device)
    with ExitStack() as stack:
        # Processes that start together wait for the first, and then find its file.
        with suppress(OSError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(*UNUSABLE):
            return Library(path.read_bytes(), job.device)
        try:
            library = Library(code := build(job), job.device)
        except OSError as error:
            raise BuildError(f"the temporary folder could not be used: {error}") from error
        with suppress(OSError):
            (partial := path.with_suffix(".partial")).write_bytes(code)
            partial.replace(path)
        return library


@cache
def _platform_key(device: torch.device) -> str:
    # Counts of cores and sizes of caches change nothing in the code.
    processor = sorted(item for item in torch.cpu.get_capabilities().items() if isinstance(item[1], bool | str))
    facts: list[object] = [torch.__version__, torch.version.git_version, platform.libc_ver(), sys.platform, processor]
    if device.type == "cuda":
        facts += [torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)]
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return _digest(b"".join([repr(facts).encode(), *(source.read_bytes() for source in sources)]))


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:24]

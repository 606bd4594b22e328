"""Time and peak memory of whole processes."""

import os
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import ftalign


class Usage(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s in {self.gigabytes:.2f} GB"


# A child inherits its parent's peak memory as a floor, so a small process in between starts the real one.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_python(*arguments: object) -> Usage:
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", LAUNCHER, *map(str, arguments)], text=True)
    unit = 1 if sys.platform == "darwin" else 1024
    return Usage(time.perf_counter() - start, int(printed.split()[-1]) * unit / 1e9)


def align_usage(photos: list[Path], count: int, device: str) -> Usage:
    """`ftalign align` on `count` photos, repeated as needed."""
    with TemporaryDirectory() as folder:
        listing = Path(folder, "list.txt")
        listing.write_text("\n".join(map(str, islice(cycle(photos), count))), encoding="utf-8")
        return run_python("-m", "ftalign", "align", "--list", listing, "-o", os.devnull, "--device", device)


def training_usage(folder: Path, method: str, device: str) -> tuple[Usage, ftalign.Aligner]:
    """Training with the default config, start-up and reading included."""
    script = "import ftalign, sys; ftalign.train(sys.argv[1], sys.argv[2], device=sys.argv[3]).save(sys.argv[4])"
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "model.safetensors")
        return run_python("-c", script, folder, method, device, path), ftalign.load(path, device)

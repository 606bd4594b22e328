"""Run the CUDA tests, then print a GPU's figures. This needs no data: the pictures are a public-domain portrait."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image

import ftalign
from benchmarks.pictures import labelled_portraits, photos, spread
from benchmarks.timing import print_header, print_row, rates
from ftalign.backend.devices import pick_device
from ftalign.training.train import METHODS

BOXES_A_PHOTO = 16
# A label, and the work that gives its figure.
Row = tuple[str, Callable[[], str]]


def throughput_rows(name: str, device: torch.device, compile: bool, files: list[Path]) -> Iterator[Row]:
    aligner, arrays = ftalign.load(name, device, compile), list(photos(len(files)))
    stack = torch.stack(list(map(torch.from_numpy, arrays))).to(device)[:, None]
    found = ftalign.load(device=device).detect(stack, min_size=80)
    crowd, call = found[torch.arange(len(found)).repeat_interleave(BOXES_A_PHOTO)], partial(aligner, min_size=80)
    jobs: dict[str, tuple[int, Callable[[], object]]] = {
        "faces a second from boxes": (len(crowd), partial(aligner, stack, crowd)),
        "photos a second": (len(files), partial(call, stack)),
        "JPEG files a second": (len(files), partial(call, files)),
    }
    if name == "hybrid":
        mixed = [array[: 480 - number % 32, : 640 - number % 32].copy() for number, array in enumerate(arrays)]
        jobs |= {
            "photos a second, detector alone": (len(files), partial(aligner.detect, stack, min_size=80)),
            "photos a second from the host": (len(files), partial(call, arrays)),
            "photos a second from the host, of 32 sizes": (len(files), partial(call, mixed)),
            "photos a second, one a call": (1, partial(call, stack[0])),
        }
    title = f"`{name}`{', compiled' * compile}"
    for label, job in jobs.items():
        yield f"{title}: {label}", partial(_rate, *job)
    some = arrays[:200]
    yield (
        f"{title}: 99% of faces are within this of the CPU's",
        lambda: f"{spread(ftalign.load(name, 'cpu')(some, min_size=80), call(some)):.3f} px",
    )


def training_rows(device: torch.device, count: int) -> Iterator[Row]:
    data = labelled_portraits(count)

    def train(faces: ftalign.Dataset, method: str, where: object, config: ftalign.HybridConfig | None = None) -> str:
        start = time.perf_counter()
        report = ftalign.train(faces, method, config, str(where), quiet=True).report
        assert report is not None
        return f"{time.perf_counter() - start:.1f} s, validation error {report.pixel_errors.nanmean():.3f} px"

    yield f"Training `hybrid` on {count:,} faces, on the CPU", partial(train, data, "hybrid", "cpu")
    for method in METHODS:
        yield f"Training `{method}` on {count:,} faces", partial(train, data, method, device)
    few, boosted = data[:100], ftalign.HybridConfig(detector="boosted")
    yield f"Training `hybrid` and a detector on {len(few)} faces", partial(train, few, "hybrid", device, boosted)


def _rate(items: int, job: Callable[[], object]) -> str:
    return f"{rates(items, job, rounds=3)[0]:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.card", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries the table out, without the tests")
    parser.add_argument("--photos", type=int, default=512, help="640x480 photos a call")
    parser.add_argument("--faces", type=int, default=2000, help="faces to train on")
    parser.add_argument("--minutes", type=float, default=8, help="after this long, no further row is started")
    arguments = parser.parse_args()
    try:
        device, deadline = pick_device(arguments.device), time.monotonic() + 60 * arguments.minutes
    except ValueError as error:
        parser.error(str(error))
    on_gpu = device.type == "cuda"
    # The table checks compiled results too, so those tests would only spend its time.
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "cuda", "--ignore", "tests/test_compiled.py"]
    failed = on_gpu and subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode

    print_header(f"{torch.cuda.get_device_name(device) if on_gpu else 'CPU'}, torch {torch.__version__}", "")
    with TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.jpg") for number in range(arguments.photos)]
        for file, photo in zip(files, photos(len(files)), strict=True):
            Image.fromarray(photo).save(file, quality=90)
        eager, compiled = ([throughput_rows(name, device, flag, files) for name in METHODS] for flag in (False, True))
        for rows in (*eager, compiled[0], training_rows(device, arguments.faces), *compiled[1:]):
            for label, measure in rows:
                print_row(label, measure() if time.monotonic() < deadline else "not run; raise --minutes")
    sys.exit(failed)


if __name__ == "__main__":
    main()

"""Print throughput on one device. It needs no data and no dlib: the pictures are a public-domain portrait."""

import argparse
from functools import partial

import cv2
import numpy as np
import torch
from matplotlib.cbook import get_sample_data

import ftalign
from benchmarks.timing import print_header, print_row, rates
from ftalign.aligner import WEIGHTS
from ftalign.io.images import read_grey


def photos(count: int) -> np.ndarray:
    """(count, 480, 640) uint8, each with one face at its own place, size and roll."""
    portrait, random = read_grey(get_sample_data("grace_hopper.jpg", asfileobj=False)).numpy(), np.random.default_rng(0)
    moves = (
        cv2.getRotationMatrix2D((260, 240), random.uniform(-10, 10), random.uniform(0.7, 1.2))
        + random.uniform(0, 80) * np.eye(2, 3, 2)
        for _ in range(count)
    )
    return np.stack([cv2.warpAffine(portrait, move, (640, 480), borderMode=cv2.BORDER_REPLICATE) for move in moves])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.throughput", description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--photos", type=int, default=512, help="photos a call")
    arguments = parser.parse_args()
    aligners = {path.stem: ftalign.load(path, arguments.device) for path in sorted(WEIGHTS.glob("*.safetensors"))}
    default, count = aligners["hybrid"], arguments.photos
    device = default.device
    arrays = list(photos(count))
    mixed = [array[: 480 - number % 32, : 640 - number % 32].copy() for number, array in enumerate(arrays)]
    stack = torch.tensor(np.stack(arrays), device=device)[:, None]
    found = default.detect(stack, min_size=80)
    crowd = found[torch.arange(len(found)).repeat_interleave(16)]

    jobs = {
        f"Faces from boxes, `{name}`, photos on the device, 16 boxes each": (
            len(crowd),
            partial(aligner, stack, crowd),
        )
        for name, aligner in aligners.items()
    }
    jobs |= {
        "Faces from boxes, arrays on the host, one box each": (len(found), partial(default, arrays, found)),
        "Photos on the device": (count, partial(default, stack, min_size=80)),
        "Photos on the host": (count, partial(default, arrays, min_size=80)),
        "Photos on the host, of 32 sizes": (count, partial(default, mixed, min_size=80)),
        "One photo a call": (1, partial(default, arrays[0], min_size=80)),
    }
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print_header(f"{name}, torch {torch.__version__}, {count} photos a call", "A second")
    for label, (items, job) in jobs.items():
        print_row(label, f"{rates(items, job, rounds=5)[0]:,.0f}")


if __name__ == "__main__":
    main()

"""Long jobs through the command: memory, time, kills and overhead."""

import json
import os
import random
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import ftalign
from benchmarks import resources
from benchmarks.timing import one_core, print_row, rates
from ftalign.cli.align import align
from ftalign.io.images import read_grey
from ftalign.io.video import VideoWriter

KILLS = 20


def growth_rows(data: Path, device: str) -> None:
    """The pictures are thumbnails, since memory that grows with their number shows on any."""
    photos = sorted((data / "imm").glob("*.jpg"))
    with TemporaryDirectory() as folder:
        thumbnails = [Path(folder, photo.name) for photo in photos]
        for photo, thumbnail in zip(photos, thumbnails, strict=True):
            Image.open(photo).resize((80, 60), box=(160, 140, 480, 400)).save(thumbnail)
        for count in (10_000, 100_000):
            print_row(
                f"`align`, {count:,} listed thumbnails", "", str(resources.align_usage(thumbnails, count, device))
            )
        small = np.asarray(Image.open(photos[0]).convert("RGB").reduce(2))
        for count in (1_000, 10_000):
            writer = VideoWriter(clip := Path(folder, f"{count}.mp4"), Fraction(25))
            for frame in range(count):
                writer.write(np.roll(small, round(20 * np.sin(frame / 8)), 1), frame / 25)
            writer.close()
            usage = resources.run_python("-m", "ftalign", "track", clip, "-o", os.devnull, "--device", device)
            print_row(f"`track`, {count:,} frames", "", str(usage))


def overhead_rows(data: Path, device: str) -> None:
    photos, aligner = sorted((data / "imm").glob("*.jpg")), ftalign.load(device=device)
    with one_core(), TemporaryDirectory() as folder:
        command, python = rates(
            len(photos),
            lambda: align([str(data / "imm")], Path(folder, "out.jsonl"), min_size=80, device=device, overwrite=True),
            lambda: aligner(list(map(read_grey, photos)), min_size=80),
            rounds=5,
        )
    print_row("`align` on IMM's folder, against decoding and the Python call", "", f"{command / python:.0%}")


def kill_rows(data: Path, device: str) -> None:
    command = [sys.executable, "-m", "ftalign", "align", str(data / "fddb" / "train"), "--device", device, "--resume"]
    with TemporaryDirectory() as folder:
        whole, broken, chance = Path(folder, "whole.jsonl"), Path(folder, "broken.jsonl"), random.Random(0)
        subprocess.run([*command, "-o", whole], check=True)
        start = time.perf_counter()
        subprocess.run([*command, "-o", whole], check=True)
        start_up = time.perf_counter() - start
        for _ in range(KILLS):
            with subprocess.Popen([*command, "-o", broken, "--batch-size", "8"]) as job:
                time.sleep(start_up + chance.uniform(-0.5, 0.6))
                job.kill()
        subprocess.run([*command, "-o", broken], check=True)
        expected, found = ([json.loads(line) for line in path.read_text().splitlines()] for path in (whole, broken))
    once = [(r["image"], len(r["faces"])) for r in expected] == [(r["image"], len(r["faces"])) for r in found]
    points = [np.array([face["points"] for record in run for face in record["faces"]]) for run in (expected, found)]
    verdict = f"each picture once; points within {np.abs(points[0] - points[1]).max():.3f} px" if once else "DIFFERS"
    print_row(f"`align` on {len(expected):,} photos, killed {KILLS} times and resumed", "", verdict)

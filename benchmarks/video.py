"""The tracker beside aligning each frame alone."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

import ftalign
from benchmarks.timing import one_core, print_row, rates
from benchmarks.tracking import jitter, moving_frames, still_frames
from ftalign.evaluation.evaluate import nearest_results
from ftalign.io.images import read_grey
from train.data import faces_300w

CLIPS, FRAMES = 12, 75


def tracking_rows(data: Path, device: str) -> None:
    aligner, random = ftalign.load(device=device), np.random.default_rng(0)
    faces = faces_300w(data, "common")[:: 554 // CLIPS][:CLIPS]
    pictures = [faces.read_picture(row).numpy() for row in range(CLIPS)]
    alone, tracked, ids = [], [], []
    for picture, points in zip(pictures, faces.points.numpy(), strict=True):
        clip, tracker = (
            ftalign.Dataset(*zip(*moving_frames(picture, points, FRAMES, random), strict=True)),
            ftalign.Tracker(aligner),
        )
        results = [tracker(frame).to("cpu") for frame in clip.images]
        nearest = [
            found[(found.points - truth).norm(dim=2).mean(1).argmin()]
            for found, truth in zip(results, clip.points, strict=True)
        ]
        tracked.append(clip.errors(torch.cat([face.points for face in nearest])).mean())
        alone.append(clip.errors(nearest_results(aligner, clip)[0]).nanmean())
        ids.append(len({int(face.track_id) for face in nearest if face.track_id is not None}))
    print_row("NME on moved photos, tracked / each frame alone", "", f"{np.mean(tracked):.2f} / {np.mean(alone):.2f}")
    print_row("Most IDs for one face", "", str(max(ids)))

    photos = [read_grey(path).numpy() for path in sorted((data / "imm").glob("*-1?.jpg"))[::8]]
    restless, steady = [], []
    for photo in photos:
        frames, tracker = list(still_frames(photo, 40, random)), ftalign.Tracker(aligner)
        restless.append(jitter([aligner(frame).points[0].cpu().numpy() for frame in frames]))
        steady.append(jitter([tracker(frame).points[0].cpu().numpy() for frame in frames]))
    print_row(
        "Pixels moved from frame to frame on a still, tracked / alone",
        "",
        f"{np.mean(steady):.2f} / {np.mean(restless):.2f}",
    )

    tracker, late = ftalign.Tracker(aligner), []
    for number, photo in enumerate(photos * 2):
        # Five cuts between subjects, and then five jumps.
        frame = photo if number < len(photos) else np.roll(photos[-1], 150 * (-1) ** number, 1)
        truth = aligner(frame).points[0]
        late.append(
            [bool(((tracker(frame).points - truth).norm(dim=2).mean(1) < 3).any()) for _ in range(30)].index(True)
        )
    print_row("Frames without the face after a cut or a jump, at most", "", str(max(late)))

    frames = [frame for frame, _ in moving_frames(photos[0], aligner(photos[0]).points[0].cpu().numpy(), 120, random)]
    aligners = aligner, ftalign.load(device=device, compile=True)
    with one_core():
        eager, compiled = rates(120, *(partial(_track, one, frames) for one in aligners), rounds=5)
    print_row("640x480 frames a second, one core, default / compiled", "", f"{eager:.0f} / {compiled:.0f}")


def _track(aligner: ftalign.Aligner, frames: list[np.ndarray]) -> object:
    return list(map(ftalign.Tracker(aligner), frames))

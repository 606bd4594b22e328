"""The tracker beside dlib."""

from pathlib import Path

import numpy as np
import torch

import ftalign
from benchmarks import peer
from benchmarks.timing import one_core, print_row, rates
from benchmarks.tracking import jitter, moving_frames, still_frames
from ftalign.io.images import read_grey
from ftalign.metrics import nearest_results
from train.data import faces_300w

CLIPS, FRAMES = 12, 75


def tracking_rows(data: Path, device: str) -> None:
    aligner, dlib, random = ftalign.load(device=device), peer.Dlib(), np.random.default_rng(0)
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
            own[(own.points - truth).norm(dim=2).mean(1).argmin()]
            for own, truth in zip(results, clip.points, strict=True)
        ]
        tracked.append(clip.errors(torch.cat([face.points for face in nearest])).mean())
        alone.append(clip.errors(nearest_results(aligner, clip)[0]).nanmean())
        ids.append(len({int(face.track_id) for face in nearest if face.track_id is not None}))
    print_row("NME on moved photos, tracked / each frame alone", "", f"{np.mean(tracked):.2f} / {np.mean(alone):.2f}")
    print_row("Most IDs for one face", "", str(max(ids)))

    photos = [read_grey(path).numpy() for path in sorted((data / "imm").glob("*-1?.jpg"))[::8]]
    theirs, ours = [], []
    for photo in photos:
        frames, tracker = list(still_frames(photo, 40, random)), ftalign.Tracker(aligner)
        theirs.append(jitter(list(map(dlib.first_face, frames))))
        ours.append(jitter([tracker(frame).points[0].cpu().numpy() for frame in frames]))
    print_row("Movement from frame to frame on a still, in pixels", f"{np.mean(theirs):.2f}", f"{np.mean(ours):.2f}")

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
    with one_core():
        slow, fast = rates(
            120,
            lambda: [dlib.align(f, 0) for f in frames],
            lambda: list(map(ftalign.Tracker(aligner), frames)),
            rounds=5,
        )
    print_row("640x480 frames a second, one core", f"{slow:.0f}", f"{fast:.0f} ({fast / slow:.1f}x)")

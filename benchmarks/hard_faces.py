"""Turned heads, lids, lips, masks and head pose."""

from pathlib import Path

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

import ftalign
from benchmarks.timing import print_row
from ftalign.evaluation.metrics import calibration_error
from ftalign.io.video import Video
from train import hard_faces
from train.data import faces_300w
from train.expressions import eye_opening
from train.faces import aflw


def _listed(figures: list[float], decimals: int) -> str:
    return " / ".join(f"{figure:.{decimals}f}" for figure in figures)


def hard_face_rows(data: Path, device: str) -> None:
    aligner = ftalign.load(device=device)
    heads = aflw(data, "test", aligner.layout)
    faces, flags = hard_faces.from_boxes(aligner, heads.labelled), heads.labelled.visibility
    errors = hard_faces.inner_errors(faces.points, heads.projected)
    print_row("Inner error on AFLW, by turn", "", _listed(hard_faces.by_turn(errors, heads.labelled), 2))
    print_row("Found on AFLW, by turn", "", _listed(hard_faces.found_by_turn(aligner, heads), 1))
    print_row("Pose error", "", f"{hard_faces.pose_error(faces, heads.labelled):.2f}")
    assert flags is not None and faces.visibility is not None
    stated, in_view = faces.visibility[~flags.isnan()], flags[~flags.isnan()] == 2
    figures = [roc_auc_score(in_view, stated), calibration_error(stated, in_view)]
    print_row("`visibility`: area under the ROC curve / calibration error", "", _listed(figures, 3))

    parts = [faces_300w(data, part) for part in ("common", "indoor", "challenging")]
    pooled = ftalign.Dataset.cat(parts)
    shut, falsely, gap = hard_faces.lids_and_lips(hard_faces.from_boxes(aligner, pooled).points, pooled.points)
    print_row("Shut / open eyes seen as shut", "", _listed([shut, falsely], 1))
    print_row("Gap of wide mouths, as a share of the label's", "", f"{gap:.2f}")
    clean, masked = hard_faces.eyes_under_a_mask(aligner, parts[0])
    print_row("Error of eyes and brows, clean / masked", "", f"{clean:.2f} / {masked:.2f} ({masked / clean - 1:+.0%})")
    print_row("Frames of `speech.mp4` with shut eyes, tracked", "", str(blinks(aligner, data / "video" / "speech.mp4")))


def blinks(aligner: ftalign.Aligner, video: Path) -> list[int]:
    """The frames, counted from 0, in which the first track's eyes are shut."""
    tracker = ftalign.Tracker(aligner)
    openings: list[Tensor] = [eye_opening(tracker(frame.pixels()).points[:1].cpu()).mean() for frame in Video(video)]
    return (torch.stack(openings) < 0.15).nonzero()[:, 0].tolist()

"""The options that need a model with head pose."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ftalign.aligner import Aligner
    from ftalign.faces import Faces


def check_head_pose(
    aligner: Aligner, model: str, max_turn: float | None, draw_pose: bool = False, draw: Path | None = None
) -> None:
    """Raise, before any work is done, if an option needs what this model has not learned."""
    if draw_pose and draw is None:
        raise ValueError("--draw-pose needs --draw")
    if max_turn is not None and not max_turn >= 0:
        raise ValueError(f"--max-turn must be degrees from 0, got {max_turn}")
    if (max_turn is not None or draw_pose) and not aligner.model.has_head_pose:
        option = "--draw-pose" if draw_pose else "--max-turn"
        raise ValueError(f"{option} needs a model that gives the head's pose, and {model} has not learned it")


def within_turn(faces: Faces, max_turn: float | None) -> Faces:
    """Those whose absolute yaw is at most `max_turn` degrees. This is not for faces whose boxes were given."""
    return faces if max_turn is None or faces.head_pose is None else faces[faces.head_pose[:, 1].abs() <= max_turn]

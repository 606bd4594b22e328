"""Drawing results."""

import cv2
import numpy as np
import torch
from PIL import Image

from ftalign.faces import Faces
from ftalign.io.images import Picture, read_colour
from ftalign.shapes import rotation

BOX, LINE, SURE, UNSURE = (70, 160, 255), (255, 255, 255), (40, 230, 90), (255, 60, 50)
HIDDEN = (255, 200, 0)
# Each colour, and where its axis points on a head that faces the camera: to its own left, down, and ahead.
AXES = {(255, 0, 0): (1, 0, 0), (0, 255, 0): (0, 1, 0), (0, 0, 255): (0, 0, -1)}
# OpenCV takes sub-pixel positions as integers with this many fractional bits.
SHIFT = 4


def draw(image: Picture, faces: Faces, bgr: bool = False, *, head_pose: bool = False) -> Image.Image:
    """An upright RGB copy of one picture with its faces' boxes, contours and points.

    Points go from green to red as their confidence falls, and hidden ones are amber rings. `head_pose` adds each
    head's axes: red to its left, green down and blue ahead. `bgr` says that an array is in OpenCV's order.

    >>> ftalign.draw(portrait, aligner(portrait)).save("drawn.png")
    """
    faces = faces.numpy()
    if len(np.unique(faces.image_index)) > 1:
        raise ValueError("faces come from several images; draw each of faces.per_image() on its own")
    if head_pose and faces.head_pose is None:
        raise ValueError("these faces have no head pose to draw; it takes points from a model that has learned it")
    pixels = read_colour(image, bgr=bgr)
    if pixels.ndim == 4 and len(pixels) != 1:
        raise ValueError(f"draw takes one picture, got a batch of {len(pixels)}")
    canvas = pixels.cpu().numpy().reshape(pixels.shape[-3:]).copy()
    hidden = np.zeros(faces.confidence.shape, bool) if faces.visibility is None else faces.visibility < 0.5
    for row, (box, points) in enumerate(zip(np.asarray(faces.boxes), np.asarray(faces.points), strict=True)):
        size = min(float(box[2] - box[0]), max(canvas.shape))
        thickness = max(1, round(size / 250))
        cv2.rectangle(canvas, _fixed(box[:2]).tolist(), _fixed(box[2:]).tolist(), BOX, thickness, cv2.LINE_AA, SHIFT)
        if len(points):
            contours = [_fixed(points[list(contour)]) for contour in faces.layout.contours]
            cv2.polylines(canvas, contours, False, LINE, thickness, cv2.LINE_AA, SHIFT)
        colours = np.array(UNSURE) + np.outer(faces.confidence[row], np.subtract(SURE, UNSURE))
        radius = round(max(1, size / (100 if len(points) > 30 else 55)) * 2**SHIFT)
        for point, colour, is_hidden in zip(_fixed(points).tolist(), colours.tolist(), hidden[row], strict=True):
            if is_hidden:
                cv2.circle(canvas, point, 3 * radius // 2, HIDDEN, thickness, cv2.LINE_AA, SHIFT)
            else:
                cv2.circle(canvas, point, radius, colour, cv2.FILLED, cv2.LINE_AA, SHIFT)
        if head_pose and faces.head_pose is not None:
            _draw_axes(canvas, points.mean(0), size / 2, torch.as_tensor(faces.head_pose[row]), 2 * thickness)
    for box, track in zip(faces.boxes, () if faces.track_id is None else faces.track_id, strict=False):
        corner, height = (round(float(box[0])), round(float(box[1])) - 4), max(float(box[2] - box[0]) / 250, 0.4)
        cv2.putText(canvas, str(track), corner, cv2.FONT_HERSHEY_SIMPLEX, height, BOX, 1 + int(height), cv2.LINE_AA)
    return Image.fromarray(canvas)


def _draw_axes(canvas: np.ndarray, origin: np.ndarray, length: float, pose: torch.Tensor, thickness: int) -> None:
    onto_screen = length * rotation.from_angles(pose).numpy()[:2]
    for colour, axis in AXES.items():
        start, end = _fixed(np.array([origin, origin + onto_screen @ axis])).tolist()
        cv2.line(canvas, start, end, colour, thickness, cv2.LINE_AA, SHIFT)


def _fixed(positions: np.ndarray) -> np.ndarray:
    return np.rint(positions * 2**SHIFT).astype(np.int32)

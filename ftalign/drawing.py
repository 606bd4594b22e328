"""Drawing results."""

import cv2
import numpy as np
from PIL import Image

from ftalign.faces import Faces
from ftalign.io.images import Picture, read_colour

BOX, LINE, SURE, UNSURE = (70, 160, 255), (255, 255, 255), (40, 230, 90), (255, 60, 50)
# OpenCV takes sub-pixel positions as integers with this many fractional bits.
SHIFT = 4


def draw(image: Picture, faces: Faces, bgr: bool = False) -> Image.Image:
    """An upright RGB copy of one picture with its faces' boxes, contours and points.

    Points go from green to red as their confidence falls. `bgr` says that an array is in OpenCV's order.

    >>> ftalign.draw(portrait, aligner(portrait)).save("drawn.png")
    """
    faces = faces.numpy()
    if len(np.unique(faces.image_index)) > 1:
        raise ValueError("faces come from several images; draw each of faces.per_image() on its own")
    pixels = read_colour(image, bgr=bgr)
    if pixels.ndim == 4 and len(pixels) != 1:
        raise ValueError(f"draw takes one picture, got a batch of {len(pixels)}")
    canvas = pixels.cpu().numpy().reshape(pixels.shape[-3:]).copy()
    for box, points, confidence in zip(faces.boxes, faces.points, faces.confidence, strict=True):
        size = min(float(box[2] - box[0]), max(canvas.shape))
        thickness = max(1, round(size / 250))
        corners, fixed = (np.rint(np.asarray(xy) * 2**SHIFT).astype(np.int32) for xy in (box, points))
        cv2.rectangle(canvas, corners[:2].tolist(), corners[2:].tolist(), BOX, thickness, cv2.LINE_AA, SHIFT)
        if len(points):
            contours = [fixed[list(contour)] for contour in faces.layout.contours]
            cv2.polylines(canvas, contours, False, LINE, thickness, cv2.LINE_AA, SHIFT)
        colours = np.array(UNSURE) + np.outer(confidence, np.subtract(SURE, UNSURE))
        radius = round(max(1, size / (100 if len(points) > 30 else 55)) * 2**SHIFT)
        for point, colour in zip(fixed.tolist(), colours.tolist(), strict=True):
            cv2.circle(canvas, point, radius, colour, cv2.FILLED, cv2.LINE_AA, SHIFT)
    for box, track in zip(faces.boxes, () if faces.track_id is None else faces.track_id, strict=False):
        corner, height = (round(float(box[0])), round(float(box[1])) - 4), max(float(box[2] - box[0]) / 250, 0.4)
        cv2.putText(canvas, str(track), corner, cv2.FONT_HERSHEY_SIMPLEX, height, BOX, 1 + int(height), cv2.LINE_AA)
    return Image.fromarray(canvas)

"""OpenCV's YuNet, at its best: on a photo that is reduced until the smallest wanted face is 20 pixels wide."""

from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

SMALLEST_FACE = 20
# It has no calibrated score. OpenCV's default of 0.9 loses many faces, so it gets a kinder one.
DEFAULT_SCORE, LOW_SCORE = 0.6, 0.1


class YuNet:
    def __init__(self, model: Path, min_size: float = 40) -> None:
        self.network, self.zoom = cv2.FaceDetectorYN.create(str(model), "", (320, 320)), SMALLEST_FACE / min_size

    def faces(self, picture: np.ndarray) -> np.ndarray | None:
        """As OpenCV gives them, for the reduced copy of a grey picture."""
        small = cv2.resize(picture, None, fx=self.zoom, fy=self.zoom, interpolation=cv2.INTER_AREA)
        self.network.setInputSize(small.shape[::-1])
        return self.network.detect(cv2.cvtColor(small, cv2.COLOR_GRAY2BGR))[1]

    def detect(self, pictures: list[np.ndarray], low_scores: bool) -> list[Tensor]:
        self.network.setScoreThreshold(LOW_SCORE if low_scores else DEFAULT_SCORE)
        tables = (torch.zeros(0, 15) if faces is None else torch.tensor(faces) for faces in map(self.faces, pictures))
        return [
            torch.cat([rows[:, :2] / self.zoom, (rows[:, :2] + rows[:, 2:4]) / self.zoom, rows[:, 14:]], 1)
            for rows in tables
        ]

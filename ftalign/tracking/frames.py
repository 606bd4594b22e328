"""One frame, of which no more is read than is asked for."""

from functools import cached_property

import numpy as np
import torch

from ftalign.backend.transfer import upload
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.kernels.pyramid_plan import LEVELS
from ftalign.models.model import FitStarts, Model
from ftalign.pipeline.batches import Stack, as_grey
from ftalign.pipeline.neighbourhoods import Neighbourhoods, is_worth_cutting
from ftalign.tracking.changes import FACE_SIDE, FrameSignature, thumbnail_of
from ftalign.tracking.tracks import Fits


class Frame:
    """It holds the caller's buffer, so only its `signature` may outlive the tracker's call."""

    def __init__(self, picture: Stack, model: Model, device: torch.device) -> None:
        self.picture, self.model, self.device = picture, model, device
        is_large = is_worth_cutting([picture], device)
        self.thumbnail = thumbnail_of(picture if is_large else self.pyramid.level([0], LEVELS - 1)[0])
        self._near: Neighbourhoods | None = None

    @cached_property
    def pyramid(self) -> Pyramid:
        """Of all of it."""
        return build_pyramid([as_grey(self.picture)], self.device)

    def fit(self, transforms: np.ndarray, near: bool = False) -> Fits:
        """From (N, 2, 3) boxes."""
        if not len(transforms):
            return Fits.none(self.model)
        index = np.zeros(len(transforms), np.int64)
        starts = FitStarts.at(upload(index, self.device), upload(transforms, self.device))
        # The faces that a second fit adds lie outside the first one's neighbourhoods, and the signature needs all.
        if self._near is not None or self._is_whole():
            return Fits.of(self.model.fit(self.pyramid, starts, near))
        coarsest = min(self.model.resolutions[0], FACE_SIDE)
        self._near = Neighbourhoods.of(self.model, [self.picture], index, starts.boxes.numpy(), coarsest)
        return Fits.of(self._near.fit(self.model, starts, near))

    def signature(self) -> FrameSignature:
        """It shows the faces that have been fitted so far."""
        if self._near is None or self._is_whole():
            return FrameSignature(self.pyramid, np.zeros(2), self.thumbnail)
        return FrameSignature(self._near.pyramid, self._near.corners[0], self.thumbnail)

    def _is_whole(self) -> bool:
        """Whether all of it has been read already."""
        return "pyramid" in vars(self)

"""`ftalign.Tracker`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ftalign.aligner import Aligner
from ftalign.backend.compiling import compiling
from ftalign.backend.devices import computing
from ftalign.backend.transfer import upload
from ftalign.faces import FaceColumns, Faces
from ftalign.kernels.pyramid import Pyramid, build_pyramid
from ftalign.models.model import FitStarts
from ftalign.pipeline.pictures import read_one
from ftalign.pipeline.runner import Runner
from ftalign.pipeline.search import Search
from ftalign.shapes import similarity
from ftalign.tracking.changes import CHANGED, CUT, FrameSignature, compare
from ftalign.tracking.smoothing import smoothed
from ftalign.tracking.tracks import SAME_FACE, Fits, Tracks, as_complex, overlaps, owners

# Below the first quality the detector is asked about a face. Without its word, a face is lost below the second.
DOUBTFUL, LOST = 0.3, 0.1
# A doubtful fit, such as that of a hand, starts no track unless its score has this many times the odds of `min_score`.
SURE_ODDS = 9
# Frames for which a lost face's ID waits for it at the same place.
MEMORY = 15
# Frames between searches while a face stays in doubt.
DOUBTFUL_EVERY = 4


class Tracker:
    """Call it on each frame in turn. Its `Faces` have a `track_id`, which stays with a face until it leaves.

    The detector runs every `detect_every` frames, when the picture changes much, and when a fit is in doubt.
    `smoothing` scales the speed up to which points are steadied; 0 turns the filter off. The other options are
    the aligner's.

    >>> tracker = ftalign.Tracker(aligner)
    >>> [tracker(frame).track_id.tolist() for frame in (portrait, portrait)]
    [[0], [0]]
    """

    def __init__(
        self,
        aligner: Aligner,
        *,
        detect_every: int = 30,
        smoothing: float = 1.0,
        min_size: float | None = None,
        min_score: float = 0.5,
        rotations: Sequence[int] | None = None,
        bgr: bool = False,
    ) -> None:
        if aligner.model.detector is None:
            raise ValueError("this model has no detector, so it cannot start tracks")
        if detect_every < 1 or not 0 <= smoothing < np.inf:
            raise ValueError(f"detect_every must be at least 1 and smoothing 0, got {detect_every} and {smoothing}")
        self.aligner, self.detect_every, self.smoothing, self.bgr = aligner, detect_every, smoothing, bgr
        self._runner = Runner(aligner.model, aligner.compiled, Search(min_size, min_score, rotations))
        self._sure_score = SURE_ODDS * min_score / (1 + (SURE_ODDS - 1) * min_score)
        self._next_id, self._frame = 0, 0
        self._fitter, count = aligner.model.landmarks.fitter.cpu(), len(aligner.layout)
        shapes = (count, 2), (), (count,), (2, 3)
        fits = Fits(*(np.zeros((0, *shape), np.float32) for shape in shapes))
        self._none = Tracks.start(fits, np.zeros(0, np.int64), fits.quality, 0)
        self.reset()

    def reset(self) -> None:
        """End every track, as at the start of another video. IDs are not used again."""
        self._tracks = self._lost = self._none
        self._size, self._searched_at, self._likeness = (0, 0), 0, 1.0

    def __call__(self, frame: Any) -> Faces:
        """The faces in the next frame, in the order of their IDs."""
        device = self.aligner.device
        with computing(device), torch.inference_mode(), compiling(self.aligner.compiled):
            grey = read_one(frame, "frame", self.bgr)
            if fresh := (size := (grey.shape[1], grey.shape[0])) != self._size:
                self.reset()
                self._size = size
            signature, self._frame = FrameSignature.of(build_pyramid([grey], device)), self._frame + 1
            self._tracks = tracks = self._advance(signature if fresh else self._signature, signature)
            self._signature: FrameSignature = signature
        points = torch.from_numpy(tracks.shown)
        transforms, fits = similarity.fit_with(self._fitter, points), tracks.fits
        scores, quality, confidence, ids = map(
            torch.from_numpy, (tracks.scores, fits.quality, fits.confidence, tracks.ids)
        )
        columns = FaceColumns(
            points,
            similarity.to_boxes(transforms),
            scores,
            quality,
            confidence,
            similarity.roll_of(transforms),
            ids * 0,
        )
        faces = Faces(**columns._asdict(), layout=self.aligner.layout, image_sizes=(size,), track_id=ids)
        return faces.mapped(lambda column: upload(column.clone(), device), mean_shape=self.aligner.model.landmarks.mean)

    def _advance(self, last_signature: FrameSignature, signature: FrameSignature) -> Tracks:
        before, pyramid = self._tracks, signature.pyramid
        fits = self._fit(pyramid, before.fits.transforms, near=True)
        likeness, same = compare(last_signature, before.fits.transforms, signature, fits.transforms, self._likeness)
        self._likeness = likeness
        shown = smoothed(before.shown, fits.points, np.abs(as_complex(fits.transforms[..., 0])), self.smoothing)
        tracks = before._replace(fits=fits, shown=shown, seen_at=np.full_like(before.seen_at, self._frame))
        kept = same & ((fits.transforms[..., 2] >= 0) & (fits.transforms[..., 2] < self._size)).all(1)
        if likeness < CUT:
            self._lost = self._none
        if not kept.all():
            tracks, before = tracks.take(kept), before.take(kept)

        waited, doubtful = self._frame - self._searched_at, tracks.fits.quality < DOUBTFUL
        slipped = doubtful & (before.fits.quality >= DOUBTFUL)
        overdue = waited >= (min(DOUBTFUL_EVERY, self.detect_every) if doubtful.any() else self.detect_every)
        if overdue or slipped.any() or likeness < CHANGED or not kept.all() or not len(kept):
            tracks = self._consult_detector(pyramid, tracks, before)
        if len(tracks.ids) > 1:
            # Of two tracks that have met on one face, the older stays.
            tracks = tracks.take(
                ~np.triu(overlaps(tracks.fits.transforms, tracks.fits.transforms, False) > SAME_FACE, 1).any(0)
            )
        return tracks

    def _fit(self, pyramid: Pyramid, transforms: np.ndarray, near: bool = False) -> Fits:
        if not len(transforms):
            return self._none.fits
        there, index = (upload(column, pyramid.device) for column in (transforms, np.zeros(len(transforms), np.int64)))
        results, _ = self.aligner.model(pyramid, FitStarts.at(index, there), near)
        return Fits(*(column.cpu().numpy() for column in results[:4]))

    def _consult_detector(self, pyramid: Pyramid, tracks: Tracks, before: Tracks) -> Tracks:
        """Confirm tracks, start the doubtful ones again, drop the lost ones and add new ones."""
        self._searched_at, found = self._frame, self._runner.detect(pyramid)
        transforms, scores = similarity.from_boxes(found.boxes, found.angles).cpu().numpy(), found.scores.cpu().numpy()
        lost, doubtful = self._lost.take(self._frame - self._lost.seen_at <= MEMORY), tracks.fits.quality < DOUBTFUL
        # A fit that has slipped is known by where its face last was.
        places = np.where(doubtful[:, None, None], before.fits.transforms, tracks.fits.transforms)
        owner = owners(transforms, np.concatenate([places, lost.fits.transforms]))
        confirmed = np.isin(owner, np.flatnonzero(~doubtful))
        tracks.scores[owner[confirmed]], tracks.detected_at[owner[confirmed]] = scores[confirmed], self._frame

        ids = np.concatenate([tracks.ids, lost.ids, [-1]])[owner[~confirmed]]
        started = Tracks.start(self._fit(pyramid, transforms[~confirmed]), ids, scores[~confirmed], self._frame)
        started = started.take((ids >= 0) | (started.fits.quality >= DOUBTFUL) | (started.scores >= self._sure_score))
        new = np.flatnonzero(started.ids < 0)
        started.ids[new], self._next_id = self._next_id + np.arange(len(new)), self._next_id + len(new)

        unseen = self._frame - tracks.detected_at > self.detect_every + MEMORY
        ended, replaced = (tracks.fits.quality < LOST) | (unseen & doubtful), np.isin(tracks.ids, ids)
        self._lost = lost.take(~np.isin(lost.ids, ids)).join(before.take(ended & ~replaced))
        tracks = tracks.take(~ended & ~replaced).join(started)
        return tracks.take(np.argsort(tracks.ids))

"""`ftalign.Tracker`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ftalign.aligner import Aligner
from ftalign.backend.compiling import compiling
from ftalign.backend.devices import computing
from ftalign.backend.transfer import upload
from ftalign.faces import Faces
from ftalign.io.images import Reading
from ftalign.pipeline.boxes import GivenBoxes, given_boxes
from ftalign.pipeline.pictures import is_batch, read_one
from ftalign.pipeline.runner import SPARE_CANDIDATES, Runner
from ftalign.pipeline.search import Search
from ftalign.shapes import similarity
from ftalign.tracking.changes import CHANGED, CUT, FrameSignature, compare
from ftalign.tracking.frames import Frame
from ftalign.tracking.smoothing import point_speeds, smoothed, smoothed_poses
from ftalign.tracking.tracks import SAME_FACE, Fits, Tracks, as_complex, overlaps, owners

# Below the first quality the detector is asked about a face. Without its word, a face is lost below the second.
DOUBTFUL, LOST = 0.3, 0.1
# A doubtful fit, such as that of a hand, starts no track unless its score has this many times the odds of `min_score`.
SURE_ODDS = 9
# Frames for which a lost face's ID waits for it at the same place.
MEMORY = 15
# Frames between searches while a face stays in doubt.
DOUBTFUL_EVERY = 4
# In degrees of yaw: a head that is turned further needs the searching layer, which estimates the turn.
FRONTAL = 20


class Tracker:
    """Call it on each frame in turn. Its `Faces` have a `track_id`, which stays with a face until it leaves.

    The detector runs every `detect_every` frames, when the picture changes much, and when a fit is in doubt.
    `smoothing` scales the speed up to which points are steadied; 0 turns the filter off. The other options are
    the aligner's. A model of one object a picture keeps one ID until `reset`.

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
        max_faces: int | None = None,
        min_quality: float | None = None,
    ) -> None:
        if detect_every < 1 or not 0 <= smoothing < np.inf:
            raise ValueError(f"detect_every must be at least 1 and smoothing 0, got {detect_every} and {smoothing}")
        self.aligner, self.detect_every, self.smoothing, self.bgr = aligner, detect_every, smoothing, bgr
        model, search = aligner.model, Search(min_size, min_score, rotations, max_faces, min_quality)
        self._runner, self._min_quality = Runner(model, aligner.compiled, search), min_quality or 0.0
        self._sure_score = SURE_ODDS * min_score / (1 + (SURE_ODDS - 1) * min_score)
        self._next_id, self._frame = 0, 0
        self._speeds = point_speeds(model.landmarks.mean.cpu().numpy())
        fits = Fits.none(model)
        self._none = Tracks.start(fits, np.zeros(0, np.int64), fits.quality, 0)
        self.reset()

    def reset(self) -> None:
        """End every track, as at the start of another video. IDs are not used again."""
        self._only_id = self._next_id if self._runner.ranks_by_fit and self._runner.max_faces == 1 else None
        self._started = False
        self._clear((0, 0))

    def _clear(self, size: tuple[int, int]) -> None:
        self._tracks = self._lost = self._none
        self._size, self._searched_at, self._likenesses = size, 0, (1.0, 1.0)
        self._signature: FrameSignature | None = None

    def __call__(self, frame: Any, boxes: Any = None) -> Faces:
        """The faces in the next frame, in the order of their IDs.

        `boxes`, in any form that the aligner takes, are another detector's finds, and replace this frame's search.
        Each confirms or starts a track, and is never filtered. Tracks without a box go on while their fits are good.
        """
        if is_batch(frame):
            raise ValueError("a tracker takes one frame a call, got several; use [tracker(frame) for frame in frames]")
        if boxes is None and self.aligner.model.detector is None and not self._started:
            raise ValueError("this model has no detector, so its first frame needs boxes, or boxes=[] for none")
        device = self.aligner.device
        with computing(device), torch.inference_mode(), compiling(self.aligner.compiled):
            picture = read_one(frame, "frame", Reading(self.bgr, self.aligner.model.grey_weights))
            size = picture.shape[1], picture.shape[0]
            if given := None if boxes is None else given_boxes(boxes, None, 1):
                given.check_against([size])
            if size != self._size:
                self._clear(size)
            now, self._frame = Frame(picture, self.aligner.model, device), self._frame + 1
            self._tracks = tracks = self._advance(now, given)
            self._signature = now.signature()
        self._started = True
        shown = (tracks.fits.quality >= self._min_quality) | self._are_given(tracks, given)
        return self._as_faces(tracks if shown.all() else tracks.take(shown))

    def _as_faces(self, tracks: Tracks) -> Faces:
        model, fits = self.aligner.model, tracks.fits
        columns = {"points": tracks.points, "scores": tracks.scores, "quality": fits.quality}
        columns |= {"confidence": fits.confidence, "image_index": tracks.ids * 0, "track_id": tracks.ids}
        columns |= {"visibility": fits.visibility} if model.has_visibility else {}
        columns |= {"head_pose": tracks.head_pose} if model.has_head_pose else {}
        there = {name: upload(column.copy(), self.aligner.device) for name, column in columns.items()}
        with computing(self.aligner.device):
            transforms = model.boxed(model.transforms_of(there["points"]), there["points"])
            there |= {"boxes": similarity.to_boxes(transforms), "angles": similarity.roll_of(transforms)}
        return Faces(**there, layout=model.layout, image_sizes=(self._size,), mean_shape=model.landmarks.mean)

    def _are_given(self, tracks: Tracks, given: GivenBoxes | None) -> np.ndarray:
        return (tracks.detected_at == self._frame) & (given is not None)

    def _advance(self, frame: Frame, given: GivenBoxes | None) -> Tracks:
        before = self._tracks
        frontal = bool((np.abs(before.fits.head_pose[:, 1:2]) < FRONTAL).all())
        fits = frame.fit(before.fits.transforms, near=frontal)
        last, signature = self._signature, frame.signature()
        # Of two steps, since a video whose rate was raised repeats frames in the midst of a movement.
        lately = min(self._likenesses)
        likeness, same = compare(last or signature, before.fits.transforms, signature, fits.transforms, lately)
        self._likenesses, sizes = (self._likenesses[1], likeness), np.abs(as_complex(fits.transforms[..., 0]))
        tracks = before._replace(
            fits=fits,
            points=smoothed(before.points, fits.points, sizes, self._speeds, self.smoothing),
            head_pose=smoothed_poses(before.head_pose, fits.head_pose, self.smoothing),
            seen_at=np.full_like(before.seen_at, self._frame),
        )
        kept = same & ((fits.transforms[..., 2] >= 0) & (fits.transforms[..., 2] < self._size)).all(1)
        if likeness < CUT:
            self._lost = self._none
        if not kept.all():
            tracks, before = tracks.take(kept), before.take(kept)

        waited, doubtful = self._frame - self._searched_at, tracks.fits.quality < DOUBTFUL
        slipped = doubtful & (before.fits.quality >= DOUBTFUL)
        overdue = waited >= (min(DOUBTFUL_EVERY, self.detect_every) if doubtful.any() else self.detect_every)
        if given or overdue or slipped.any() or likeness < CHANGED or not kept.all() or not len(kept):
            tracks = self._consult_detector(frame, tracks, before, given)
        if len(tracks.ids) > 1:
            # Of two tracks that have met on one face, the older stays, and answers for the other's box.
            met = np.triu(overlaps(tracks.fits.transforms, tracks.fits.transforms, False) > SAME_FACE, 1)
            detected_at = np.maximum(tracks.detected_at, (met * tracks.detected_at).max(1))
            tracks = tracks._replace(detected_at=detected_at).take(~met.any(0))
        return tracks

    def _search(self, frame: Frame, given: GivenBoxes | None) -> tuple[np.ndarray, np.ndarray]:
        """(D, 2, 3) transforms and their (D,) scores."""
        self._searched_at = self._frame
        if given is None and self.aligner.model.detector is None:
            return self._none.fits.transforms, self._none.scores
        found = self._runner.detect(frame.pyramid) if given is None else given.to(frame.device)
        most = 1 + SPARE_CANDIDATES if given is None and self._only_id is not None else None
        return similarity.from_boxes(found.boxes, found.angles).cpu().numpy()[:most], found.scores.cpu().numpy()[:most]

    def _consult_detector(self, frame: Frame, tracks: Tracks, before: Tracks, given: GivenBoxes | None) -> Tracks:
        """Confirm tracks, start the doubtful ones again, drop the lost ones and add new ones."""
        transforms, scores = self._search(frame, given)
        lost, doubtful = self._lost.take(self._frame - self._lost.seen_at <= MEMORY), tracks.fits.quality < DOUBTFUL
        # A fit that has slipped is known by where its face last was.
        places = np.where(doubtful[:, None, None], before.fits.transforms, tracks.fits.transforms)
        owner = owners(transforms, np.concatenate([places, lost.fits.transforms]))
        confirmed = np.isin(owner, np.flatnonzero(~doubtful))
        tracks.scores[owner[confirmed]], tracks.detected_at[owner[confirmed]] = scores[confirmed], self._frame

        ids = np.concatenate([tracks.ids, lost.ids, [-1]])[owner[~confirmed]]
        started = Tracks.start(frame.fit(transforms[~confirmed]), ids, scores[~confirmed], self._frame)
        if given is None and self._only_id is None:
            sure = (started.fits.quality >= DOUBTFUL) | (started.scores >= self._sure_score)
            started = started.take((ids >= 0) | (sure & (started.fits.quality >= self._min_quality)))

        unseen = self._frame - tracks.detected_at > self.detect_every + MEMORY
        ended, replaced = (tracks.fits.quality < LOST) | (unseen & doubtful), np.isin(tracks.ids, ids)
        self._lost = lost.take(~np.isin(lost.ids, ids)).join(before.take(ended & ~replaced))
        return self._numbered(self._best(tracks.take(~ended & ~replaced).join(started), given))

    def _best(self, tracks: Tracks, given: GivenBoxes | None) -> Tracks:
        """Up to `max_faces`. A face that is followed well keeps its place, unless it may be one object's ghost."""
        most, are_given = self._runner.max_faces, self._are_given(tracks, given)
        if most is None or len(tracks.ids) <= most:
            return tracks
        quality = tracks.fits.quality
        if self._runner.ranks_by_fit:
            keys = [-tracks.scores * quality]
        else:
            keys = [-tracks.scores, tracks.ids < 0, quality < DOUBTFUL]
        order = np.lexsort([*keys, quality < self._min_quality, ~are_given])
        return tracks.take(np.sort(order[: max(most, are_given.sum())]))

    def _numbered(self, tracks: Tracks) -> Tracks:
        """In the order of their IDs, once the new ones have theirs."""
        if len(tracks.ids) > 1:  # The caller's boxes show more than one object.
            self._only_id = None
        if self._only_id is not None and len(tracks.ids):
            tracks.ids[0], self._next_id, self._lost = self._only_id, self._only_id + 1, self._none
        new = np.flatnonzero(tracks.ids < 0)
        tracks.ids[new], self._next_id = self._next_id + np.arange(len(new)), self._next_id + len(new)
        return tracks.take(np.argsort(tracks.ids))

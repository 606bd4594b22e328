"""What the proposer proposes in the training photos, for the refiner to learn from."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import cat_rows, take_rows
from ftalign.kernels.descriptors import grid_offsets
from ftalign.kernels.suppression import batched_nms, box_overlap
from ftalign.models.detector.convnet import CELL, normalise_locally
from ftalign.models.detector.network import USUAL_WIDTH, NetworkDetector, to_squares
from ftalign.shapes import similarity
from ftalign.training.random import Random
from train.network.crops import CLEAR_WIDTH, PhotoSet, drawn, log_uniform
from train.network.proposer import OTHER_ROLL, some_views

# In pixels: the width of a view, the least face, and the least and greatest close-up.
VIEW_SIZE, MIN_SIZE, CLOSE_UPS = 128, 32, (56, 300)
# A square is on a face above the first overlap, and off every upright one below the second.
ON_A_FACE, OFF_A_FACE = 0.3, 0.22
PHOTOS_AT_ONCE, CLOSE_UPS_AT_ONCE = 64, 256


class Proposals(NamedTuple):
    """(N, 2, 3) `squares` in (N,) `photos`, of which the proposer saw the (N, 4) `regions`."""

    photos: Tensor
    squares: Tensor
    regions: Tensor


class Mined(NamedTuple):
    """Proposals on the (N,) `faces` of the photo set, and others that are surely on none."""

    right: Proposals
    faces: Tensor
    wrong: Proposals


@torch.no_grad()
def mine(photo_set: PhotoSet, detector: NetworkDetector, batches: int, random: Random) -> Mined:
    """From every whole photo, and from `batches` each of turned views and of close-ups. The refiner is not used."""
    right, faces, wrong = [], [], []
    for photos in torch.arange(len(photo_set.counts), device=random.device).split(PHOTOS_AT_ONCE):
        found = _in_regions(photo_set, detector, photos, photo_set.whole(photos))
        seen, precision = photo_set.faces_in(found.photos, found.squares)
        overlap, nearest = (_overlaps(seen) * (precision > 0)).max(1)
        right.append(take_rows(found, rows := (overlap > ON_A_FACE).nonzero()[:, 0]))
        faces.append(photo_set.firsts[found.photos[rows]] + nearest[rows])
        wrong.append(_background(photo_set, found, random))
    for _ in range(batches):
        photos = drawn(photo_set.complete.float(), CLOSE_UPS_AT_ONCE, random)
        sides = log_uniform(*CLOSE_UPS, len(photos), random)[:, None] * random.uniform(0.85, 1.2, len(photos), 2)
        corners = (photo_set.pyramid.sizes[photos] - sides) * random.uniform(0, 1, len(photos), 2)
        close_ups = _in_regions(photo_set, detector, photos, torch.cat([corners, corners + sides], 1))
        wrong += [
            _background(photo_set, found, random) for found in (close_ups, _in_views(photo_set, detector, random))
        ]
    return Mined(cat_rows(right), torch.cat(faces), cat_rows(wrong))


def _in_regions(photo_set: PhotoSet, detector: NetworkDetector, photos: Tensor, regions: Tensor) -> Proposals:
    pyramid, origins = photo_set.parts(photos, regions)
    index, squares, _ = detector.propose(pyramid, MIN_SIZE, (0,))
    return Proposals(photos[index], squares + F.pad(origins[index, :, None], (2, 0)), regions[index])


def _in_views(photo_set: PhotoSet, detector: NetworkDetector, random: Random) -> Proposals:
    """These are rolled and resized, and some show parts of faces, or faces on their side or head."""
    photos, views, _ = some_views(photo_set, VIEW_SIZE, random)
    pixels = photo_set.cut(photos, views, VIEW_SIZE)
    inside = photo_set.on_photo(photos, views, VIEW_SIZE).float()
    outputs = detector.proposer(*normalise_locally(pixels, inside)).flatten(2).mT
    view, cell = (outputs[..., 0] > detector.threshold).nonzero().unbind(1)
    squares = to_squares(outputs[view, cell, 1:]) * USUAL_WIDTH
    squares[..., 2] += grid_offsets(VIEW_SIZE // CELL, CELL, random.device)[cell]
    kept = batched_nms(similarity.to_boxes(squares), outputs[view, cell, 0], view, ON_A_FACE)
    photos = photos[view[kept]]
    return Proposals(photos, similarity.compose(views[view[kept]], squares[kept]), photo_set.whole(photos))


def _overlaps(faces: Tensor, of_smaller: bool = False) -> Tensor:
    """Of the unit square with (N, M, 2, 3) faces."""
    return box_overlap(similarity.to_boxes(faces), faces.new_tensor([-0.5, -0.5, 0.5, 0.5]), of_smaller)


def _background(photo_set: PhotoSet, found: Proposals, random: Random) -> Proposals:
    faces, precision = photo_set.faces_in(found.photos, found.squares)
    real, widths = precision > 0, similarity.scale_of(found.squares)
    on_a_face = (real & (similarity.roll_of(faces).abs() < OTHER_ROLL) & (_overlaps(faces) > OFF_A_FACE)).any(1)
    # Where other faces may lack a label, only the labelled one's own area is known.
    within = (real & (similarity.scale_of(faces) > 0.7) & (_overlaps(faces, of_smaller=True) > 0.7)).any(1)
    # Most crops of a call are sharp, and those of small squares are not.
    sharp = random.uniform(0, 1, len(widths)) < (widths / CLEAR_WIDTH) ** 3
    return take_rows(found, (sharp & ~on_a_face & (photo_set.complete[found.photos] | within)).nonzero()[:, 0])

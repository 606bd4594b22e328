"""Training the dense network, which proposes faces of about an octave of sizes."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.kernels.descriptors import grid_offsets
from ftalign.models.detector.convnet import CELL, ConvNet, normalise_locally
from ftalign.models.detector.network import USUAL_WIDTH
from ftalign.shapes import similarity
from ftalign.training.random import Random
from train.network.crops import PhotoSet, altered, log_uniform, picture_edges
from train.network.descent import LayerShape, TrainableNet, descend

LAYERS = [LayerShape(16, 6, 4, 1), LayerShape(16, 3, 1, 1), LayerShape(32, 3, 2, 1), *[LayerShape(32, 3, 1, 1)] * 2]
SIZE = 80
# A batch: crops about a face, about one that lies on its side or head, about a part of one, and of background.
UPRIGHT, TURNED, PARTS, BACKGROUND = 42, 3, 5, 14
# Widths in pixels and rolls in degrees: within the first of each pair a face is to be found, and beyond the second not.
WIDTHS, OTHER_WIDTHS, ROLL, OTHER_ROLL = (11.5, 38), (6.5, 56), 62, 85
NEAREST_FACES = 12


def face_rolls(count: int, random: Random) -> Tensor:
    """Degrees to turn photos by."""
    return torch.where(random.chance(0.3, count), random.uniform(-58, 58, count), 8 * random.normal(count))


def some_views(photo_set: PhotoSet, size: int, random: Random) -> tuple[Tensor, Tensor, Tensor]:
    """A batch's (N,) photos, the (N, 2, 3) views of them, and the (N, 2, 3) squares that each view is about."""
    count, shown = UPRIGHT + TURNED + PARTS + BACKGROUND, slice(UPRIGHT + TURNED + PARTS)
    faces = photo_set.some_faces(shown.stop, random)
    widths, rolls = log_uniform(*WIDTHS, count, random), face_rolls(count, random)
    rolls[UPRIGHT : UPRIGHT + TURNED] = random.uniform(OTHER_ROLL, 360 - OTHER_ROLL, TURNED)
    widths[UPRIGHT + TURNED : shown.stop] = log_uniform(OTHER_WIDTHS[1], 220, PARTS, random)
    rolls[shown] += similarity.roll_of(photo_set.transforms[faces])
    squares = similarity.from_pose(random.uniform(-0.3, 0.3, count, 2) * size, widths, rolls)
    photos, views = photo_set.some_background(BACKGROUND, size, random)
    about_faces = similarity.compose(photo_set.transforms[faces], similarity.invert(squares[shown]))
    return torch.cat([photo_set.photo_of[faces], photos]), torch.cat([about_faces, views]), squares


def fit_proposer(photo_set: PhotoSet, steps: int, random: Random, checkpoint: Path) -> ConvNet:
    network = TrainableNet(LAYERS, -4.0, random)
    descend(network, lambda draws: _loss(network, photo_set, draws), steps, random, checkpoint)
    return network.folded()


def _loss(network: TrainableNet, photo_set: PhotoSet, random: Random) -> Tensor:
    photos, views, squares = some_views(photo_set, SIZE, random)
    pixels, (faces, precision) = photo_set.cut(photos, views, SIZE), photo_set.faces_in(photos, views)
    # Close crops of faces are mostly set in some background, so that their edges do not give them away.
    inside, backdrops = photo_set.on_photo(photos, views, SIZE), pixels[-1 - random.integers(BACKGROUND, len(pixels))]
    pixels = torch.where(inside, pixels, backdrops)
    inside |= (~photo_set.complete[photos] & random.chance(0.65, len(photos)))[:, None, None]
    if random.chance(0.5):
        pixels, inside, faces, squares = (
            pixels.flip(2),
            inside.flip(2),
            similarity.mirrored(faces),
            similarity.mirrored(squares),
        )
    first, last = (picture_edges(squares, 0.25, random) + (SIZE - 1) / 2).round().clamp(0, SIZE - 1).chunk(2, 1)
    ticks = torch.arange(SIZE, device=pixels.device)
    columns, rows = ((ticks >= first[..., None]) & (ticks <= last[..., None])).unbind(1)
    inside &= rows[:, :, None] & columns[:, None]
    normalised, occupied = normalise_locally(altered(pixels, squares, random), inside.float())
    outputs = network(normalised, occupied).flatten(2).mT

    centres = faces[..., 2] + (SIZE - 1) / 2
    in_view = ((centres >= first[:, None]) & (centres <= last[:, None])).all(2)
    positive, negative, targets, weights = _targets(faces, precision, in_view, photo_set.complete[photos])
    logits, occupied = outputs[..., 0], occupied.flatten(1)
    missed = F.softplus(-logits) * (0.25 + (-logits).sigmoid()) * positive
    # Nearly all background is easy, and must not drown the rest.
    false = F.softplus(logits) * logits.sigmoid() * negative
    misplaced = F.smooth_l1_loss(outputs[..., 1:], targets, reduction="none", beta=0.1).sum(2) * weights * positive
    return ((missed + false + 0.7 * misplaced) * occupied).sum() / (4 * UPRIGHT)


def _targets(faces: Tensor, precision: Tensor, in_view: Tensor, complete: Tensor) -> tuple[Tensor, ...]:
    """For the C cells of N crops: (N, C) whether each is on a face and is background, (N, C, 4) its square, and that
    square's (N, C) weight.
    """
    widths = similarity.scale_of(faces)
    gaps = (faces[..., 2].abs().amax(2) - widths / 2).masked_fill((precision == 0) | (widths < OTHER_WIDTHS[0]), 1e9)
    gaps, chosen = gaps.topk(min(NEAREST_FACES, gaps.shape[1]), largest=False)
    crops = torch.arange(len(faces), device=faces.device)[:, None]
    faces, widths, precision, in_view = (column[crops, chosen] for column in (faces, widths, precision, in_view))
    rolls = similarity.roll_of(faces)
    offsets = faces[:, None, :, :, 2] - grid_offsets(SIZE // CELL, CELL, faces.device)[:, None]
    distances = offsets.abs().amax(3).masked_fill(gaps[:, None] > SIZE, 1e9)
    wanted = in_view & (widths >= WIDTHS[0] - 0.5) & (widths <= WIDTHS[1] + 1) & (rolls.abs() < ROLL)
    doubtful = (widths < OTHER_WIDTHS[1]) & (rolls.abs() < OTHER_ROLL)
    on_face = wanted[:, None] & (distances <= (0.25 * widths).clamp(0.6 * CELL, 0.9 * CELL)[:, None])
    near = doubtful[:, None] & (distances <= (0.45 * widths).clamp_min(CELL)[:, None])
    # Where other faces may lack a label, only the labelled one's own area is known.
    known = complete[:, None] | (distances < 0.6 * widths[:, None]).any(2)
    nearest = distances.masked_fill(~on_face, 1e9).argmin(2)
    offset = offsets.take_along_dim(nearest[..., None, None], 2)[:, :, 0] / USUAL_WIDTH
    shape = torch.stack([(widths / USUAL_WIDTH).log(), rolls.deg2rad()], 2)[crops, nearest]
    return on_face.any(2), known & ~near.any(2), torch.cat([offset, shape], 2), precision[crops, nearest]

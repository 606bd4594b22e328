"""Training the network that judges each proposal from an upright crop, and corrects its square."""

from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ftalign.backend.chunks import cat_rows, take_rows
from ftalign.models.detector.convnet import ConvNet, normalise_whole
from ftalign.models.detector.network import CROP_EXTENT, CROP_SIZE
from ftalign.shapes import similarity
from ftalign.training.random import Random
from train.network.crops import PhotoSet, altered, drawn, picture_edges
from train.network.descent import LayerShape, TrainableNet, descend
from train.network.mining import Mined, Proposals

LAYERS = [
    LayerShape(16, 4, 2, 1),
    LayerShape(32, 3, 2, 1),
    LayerShape(32, 3, 1, 1),
    LayerShape(64, 3, 2, 1),
    LayerShape(64, 3, 1, 1),
    LayerShape(96, 3, 2, 1),
    LayerShape(128, 3, 1, 0),
]
# A batch: faces as the proposer might miss them, faces as it did propose them, and its mistakes.
JITTERED, PROPOSED, BACKGROUND = 36, 24, 68
FACES = JITTERED + PROPOSED
MISROLLED, CUT_BY_AN_EDGE, ALTERED = 0.3, 0.17, 0.55


def fit_refiner(photo_set: PhotoSet, mined: Mined, steps: int, random: Random, checkpoint: Path) -> ConvNet:
    network = TrainableNet(LAYERS, 0.0, random)
    # How like a face each piece of background last looked. Those that did are drawn more often.
    network.register_buffer("difficulty", torch.full((len(mined.wrong.photos),), 0.1, device=random.device))
    weights = photo_set.face_weights[mined.faces] / mined.faces.bincount()[mined.faces]
    descend(network, partial(_loss, network, photo_set, mined, weights), steps, random, checkpoint)
    return network.folded()


def _jitter(random: Random) -> Tensor:
    """A batch's (N, 2, 3) squares as their crops see them. Proposals stay closer, since they are wrong already."""
    count = FACES + BACKGROUND
    spread = random.uniform(0.5, 1.5, count)
    spread[JITTERED:] *= 0.55
    shift, (growth, roll) = random.normal(count, 2).clamp(-2, 2) * spread[:, None], random.normal(2, count) * spread
    # The proposer often takes a rolled face for an upright one.
    roll = torch.where(random.chance(MISROLLED, count), random.uniform(-55, 55, count), 11 * roll.clamp(-3, 3))
    roll[JITTERED:] *= 0.5
    return similarity.from_pose(0.09 * shift, (0.17 * growth.clamp(-2.5, 2.5)).exp(), roll)


def _loss(network: TrainableNet, photo_set: PhotoSet, mined: Mined, weights: Tensor, random: Random) -> Tensor:
    difficulty = network.get_buffer("difficulty")
    faces, right, wrong = (
        photo_set.some_faces(JITTERED, random),
        drawn(weights, PROPOSED, random),
        drawn(difficulty, BACKGROUND, random),
    )
    labelled = Proposals(
        photo_set.photo_of[faces], photo_set.transforms[faces], photo_set.whole(photo_set.photo_of[faces])
    )
    photos, squares, regions = cat_rows([labelled, take_rows(mined.right, right), take_rows(mined.wrong, wrong)])
    faces, views = (
        torch.cat([faces, mined.faces[right]]),
        similarity.compose(squares, similarity.invert(_jitter(random))),
    )
    squares[:FACES] = photo_set.transforms[faces]
    truth, edges = similarity.compose(similarity.invert(views), squares), picture_edges(squares, CUT_BY_AN_EDGE, random)
    regions = torch.cat([regions[:, :2].maximum(edges[:, :2]), regions[:, 2:].minimum(edges[:, 2:])], 1)
    strain = torch.eye(2, 3, device=random.device) + F.pad(0.04 * random.normal(len(views), 2, 2), (0, 1))
    views = similarity.compose(similarity.scaled(views, CROP_EXTENT / CROP_SIZE), strain)
    pixels = photo_set.cut(photos, views, CROP_SIZE, regions)
    if random.chance(0.5):
        pixels, truth = pixels.flip(2), similarity.mirrored(truth)

    outputs = network(normalise_whole(altered(pixels, truth * (CROP_SIZE / CROP_EXTENT), random, ALTERED))).flatten(1)
    on_faces, on_others = outputs[:, 0].split([FACES, BACKGROUND])
    difficulty[wrong] = difficulty[wrong].lerp(on_others.detach().sigmoid().clamp(0.008, 0.4), 0.75)
    shape = torch.stack([similarity.scale_of(truth).log(), similarity.roll_of(truth).deg2rad()], 1)
    targets = torch.cat([truth[..., 2], shape], 1)[:FACES]
    misplaced = F.smooth_l1_loss(outputs[:FACES, 1:], targets, reduction="none", beta=0.03).sum(1)
    misjudged = F.softplus(-on_faces).sum() + F.softplus(on_others).sum()
    return (misjudged + 1.5 * (misplaced * photo_set.precision[faces]).sum()) / len(outputs)

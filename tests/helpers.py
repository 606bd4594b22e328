"""Comparisons, and a made-up object to train on."""

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

import ftalign
from ftalign.training.config import BoostingConfig, LayerConfig, StageConfig
from ftalign.training.hierarchy_config import CentringConfig, NetworkLayerConfig

# Pixels, degrees and probabilities that differ only by rounding.
TOLERANCES = {"points": 0.05, "boxes": 0.05, "angles": 0.05, "scores": 0.002, "quality": 0.005, "confidence": 0.005}
CORNERS = np.array([[-1.0, -0.8], [0.1, -1.0], [1.0, -0.5], [0.8, 0.9], [-0.2, 0.4], [-0.9, 1.0]])
SEARCH = StageConfig(local=False, penalty=1, merge=1.5, grid=5, rank=8, anchors=64, anchor_rank=12, robust=False)
SMALL = ftalign.HybridConfig(
    validation=0.1,
    samples=500,
    trials=400,
    detector="none",
    layers=[
        LayerConfig(cells=10, cell=3, extent=1.8, starts=4, stages=[SEARCH]),
        LayerConfig(cells=12, cell=3, extent=1.4, starts=2, stages=[StageConfig(grid=4), StageConfig()]),
    ],
)
QUICK = {
    "hybrid": SMALL,
    "parts": ftalign.PartsConfig(validation=0.1, samples=600, trials=200, detector="none"),
    "hierarchy": ftalign.HierarchyConfig(
        validation=0.1,
        samples=400,
        trials=200,
        detector="none",
        boosting=BoostingConfig(features=150, sample=512, shortlist=4),
        centring=CentringConfig(learners=24, negatives=4),
        layers=[NetworkLayerConfig(patch=patch, window=6, learners=16) for patch in (0.5, 0.25)],
    ),
}


def in_folds(config, folds=2, **changes):
    """Cross-validated, as few objects are by default."""
    stated = {name: getattr(config, name) for name in config.model_fields_set - {"validation"}}
    return type(config)(**stated | {"folds": folds} | changes)


def gap(first, second):
    """The mean distance in pixels between two sets of points."""
    first, second = (np.asarray(points.cpu() if hasattr(points, "cpu") else points) for points in (first, second))
    assert first.shape == second.shape
    assert first.size
    return float(np.linalg.norm(first - second, axis=-1).mean())


def assert_same(first, second, pixels=0.05):
    first, second = first.numpy(), second.numpy()
    assert first.image_sizes == second.image_sizes
    np.testing.assert_array_equal(first.image_index, second.image_index)
    for name, tolerance in TOLERANCES.items():
        tolerance *= pixels / TOLERANCES["points"]
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), atol=tolerance, err_msg=name)


def polygons(count, seed=0):
    """Bright six-cornered shapes on noise, labelled at their corners."""
    random = np.random.default_rng(seed)
    images, shapes = [], []
    for _ in range(count):
        points = (CORNERS + random.normal(0, 0.1, CORNERS.shape)) * random.uniform(24, 32) + random.uniform(54, 74, 2)
        image = random.integers(30, 70, (128, 128), dtype=np.uint8)
        cv2.fillPoly(image, [np.rint(points * 16).astype(np.int32)], 200, cv2.LINE_AA, 4)
        images.append(image)
        shapes.append(points)
    return ftalign.Dataset(images, shapes)


def pts_text(points):
    lines = "".join(f"{x + 1:.3f} {y + 1:.3f}\n" for x, y in np.asarray(points))
    return f"version: 1\nn_points: {len(points)}\n{{\n{lines}}}\n"


def write_pts_folder(data, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, (image, points) in enumerate(zip(data.images, data.points, strict=True)):
        Image.fromarray(image).save(folder / f"{number:02}.png")
        (folder / f"{number:02}.pts").write_text(pts_text(points))
    return folder


def scattered_polygons(count, seed=0, roll=0):
    """Pictures of two polygons each, anywhere among discs and bars, turned by up to `roll` degrees."""
    random = np.random.default_rng(seed)
    images, shapes = [], []
    for _ in range(count):
        image = random.integers(30, 70, (170, 300), dtype=np.uint8)
        for x, y, size in random.integers((0, 0, 4), (300, 170, 18), (6, 3)).tolist():
            cv2.circle(image, (x, y), size, 150, -1)
            cv2.line(image, (y, x // 2), (y + 3 * size, x // 2 + size), 130, 3)
        for left in (0, 150):
            turn = cv2.getRotationMatrix2D((0, 0), random.uniform(-roll, roll), random.uniform(22, 30))[:, :2]
            points = (CORNERS + random.normal(0, 0.06, CORNERS.shape)) @ turn.T + random.uniform(45, 110, 2) + (left, 0)
            cv2.fillPoly(image, [np.rint(points * 16).astype(np.int32)], 220, cv2.LINE_AA, 4)
            images.append(image)
            shapes.append(points)
    return ftalign.Dataset(images, shapes)


HEAD = np.array(
    [[-0.5, -0.4, -0.5], [0.5, -0.4, -0.5], [0, 0.1, -1.1], [-0.35, 0.6, -0.6], [0.35, 0.6, -0.6], [0, 1.1, -0.4]]
)


def heads(count, seed=0, turn=75):
    """Discs with eyes, a nose, a mouth and a chin, turned by up to `turn` degrees, with their poses."""
    random, images, shapes = np.random.default_rng(seed), [], []
    poses = random.uniform(-1, 1, (count, 3)) * (10, turn, 10)
    for matrix in Rotation.from_euler("XYZ", poses * (-1, 1, 1), degrees=True).as_matrix():
        centre, image = random.uniform(58, 70, 2), random.integers(30, 70, (128, 128), dtype=np.uint8)
        shapes.append(((HEAD + random.normal(0, 0.02, HEAD.shape)) @ matrix.T)[:, :2] * 30 + centre)
        fixed = np.rint(shapes[-1] * 16).astype(int).tolist()
        cv2.circle(image, np.rint(centre).astype(int).tolist(), 38, 170, -1, cv2.LINE_AA)
        cv2.line(image, fixed[3], fixed[4], 40, 3, cv2.LINE_AA, 4)
        for point, grey in ((0, 10), (1, 10), (2, 255), (5, 90)):
            cv2.circle(image, fixed[point], 64, grey, -1, cv2.LINE_AA, 4)
        images.append(image)
    return ftalign.Dataset(images, shapes, layout=ftalign.Layout("abcdef", [(0, 1), (3, 4)], (0, 1)), head_poses=poses)

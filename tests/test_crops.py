import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import gap
from PIL import Image
from skimage.transform import estimate_transform

import ftalign
from ftalign.crops import TEMPLATE
from ftalign.shapes import similarity


def five_points(points):
    return np.stack([points[36:42].mean(0), points[42:48].mean(0), points[30], points[48], points[54]])


def test_crops_match_scikit_image_and_opencv(aligner, portrait):
    images = [np.zeros((30, 30), np.uint8), portrait[:, 190:]]
    faces = aligner(images, [[], [[-20, 160, 160, 335]]])
    crops, transforms = ftalign.crop(images, faces, 224)
    matrix = estimate_transform("similarity", five_points(faces.numpy().points[0]), np.array(TEMPLATE) * 2).params
    np.testing.assert_allclose(transforms[0].cpu(), np.linalg.inv(matrix)[:2], atol=1e-3)
    expected = cv2.warpAffine(images[1], matrix[:2], (224, 224))
    assert (crops.shape, crops.dtype, crops.device.type) == ((1, 3, 224, 224), torch.uint8, aligner.device.type)
    assert np.abs(crops[0].cpu().permute(1, 2, 0).numpy() - expected.astype(float)).mean() < 0.7
    assert crops[0, :, 112, 0].tolist() == [0, 0, 0]


def test_a_shrunk_crop_does_not_alias(aligner, portrait):
    stripes = np.broadcast_to((np.arange(512) % 2 * 200).astype(np.uint8), (600, 512))
    crops, _ = ftalign.crop(stripes, aligner(portrait), 40)
    assert (crops.float() - 100).abs().max() <= 1


def test_margin_order_and_colour_order(aligner, portrait, astronaut):
    faces = aligner([portrait, astronaut], min_size=80)
    crops, plain = ftalign.crop([portrait, astronaut], faces)
    turned, _ = ftalign.crop([portrait[..., ::-1], astronaut[..., ::-1]], faces.numpy()[::-1], bgr=True)
    assert (turned.flip(0).int() - crops.cpu()).abs().max() <= 1
    _, wide = ftalign.crop([portrait, astronaut], faces, margin=0.5)
    middle = plain.new_tensor([[56, 56]])
    torch.testing.assert_close(similarity.scale_of(wide), 2 * similarity.scale_of(plain))
    assert gap(similarity.apply(wide, middle), similarity.apply(plain, middle)) < 1e-3


def test_other_layouts_and_bare_detections(aligner, portrait):
    faces = aligner(portrait)
    plain = replace(faces, layout=ftalign.Layout.numbered(68))
    for found in (plain, aligner.detect(portrait)):
        inside = similarity.apply(similarity.invert(ftalign.crop(portrait, found, 100)[1]), faces.points)
        assert similarity.bounding_boxes(inside)[0].tolist() == pytest.approx([10, 10, 90, 90], abs=9)


def test_no_faces_and_wrong_pictures(aligner, portrait):
    faces = aligner(portrait)
    assert ftalign.crop(portrait, faces[:0])[0].shape == (0, 3, 112, 112)
    for images, options, cause in (
        ([portrait] * 2, {}, "1 images"),
        (portrait[1:], {}, "sizes"),
        (portrait, {"size": 0}, "size"),
    ):
        with pytest.raises(ValueError, match=cause):
            ftalign.crop(images, faces, **options)


def test_the_command_keeps_inputs_of_one_name_apart(run, portrait):
    for name in ("photos/a.jpg", "photos/sub/a.png"):
        Image.fromarray(portrait).save(name)
    outcome = run("crop", "photos", "-o", "crops", "--size", "64", "--min-size", "80")
    written = [face["crop"] for line in outcome.out.splitlines() for face in json.loads(line)["faces"]]
    assert written == ["crops/a.jpg.0.png", "crops/a.png.0.png", "crops/sub/a.png.0.png"]
    assert {Image.open(path).size for path in Path("crops").rglob("*.png")} == {(64, 64)}
    assert "--overwrite" in run("crop", "photos", "-o", "crops").err

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import gap
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage.transform import estimate_transform

import ftalign
from ftalign.crops import sampling
from ftalign.crops.framing import TEMPLATE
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
        (portrait, {"size": (96, 1.5)}, "size"),
        (portrait, {"border": "white"}, "border"),
        (portrait, {"dtype": torch.int32}, "dtype"),
        (portrait, {"template": "arc"}, "'ffhq' or"),
        (portrait, {"template": [[5, 5]] * 5}, "'ffhq' or"),
        (portrait, {"template": TEMPLATE[:4]}, "5 or 68 points"),
        (portrait, {"template": np.array(TEMPLATE) / 112}, "fractions"),
        (portrait, {"faces": faces.points}, "not `faces.points`"),
        (portrait, {"faces": replace(faces, points=faces.points * np.nan)}, "NaN"),
        (portrait, {"faces": aligner.detect(portrait), "template": "ffhq"}, "needs points"),
    ):
        with pytest.raises(ValueError, match=cause):
            ftalign.crop(images, **{"faces": faces} | options)


def test_the_command_keeps_inputs_of_one_name_apart(run, portrait):
    for name in ("photos/a.jpg", "photos/sub/a.png"):
        Image.fromarray(portrait).save(name)
    outcome = run("crop", "photos", "-o", "crops", "--size", "64", "--min-size", "80")
    written = [face["crop"] for line in outcome.out.splitlines() for face in json.loads(line)["faces"]]
    assert written == ["crops/a.jpg.0.png", "crops/a.png.0.png", "crops/sub/a.png.0.png"]
    assert {Image.open(path).size for path in Path("crops").rglob("*.png")} == {(64, 64)}
    assert "--overwrite" in run("crop", "photos", "-o", "crops").err


def test_the_ffhq_template_is_its_authors_square(aligner, portrait):
    rolled = cv2.warpAffine(portrait, cv2.getRotationMatrix2D((260, 245), 15, 0.7), (512, 600))
    crops, transforms = ftalign.crop(rolled, faces := aligner(rolled), 256, template="ffhq")
    first, second, _, *mouth = five_points(faces.numpy().points[0]) @ (1, 1j)
    eyes, drop = (first + second) / 2, np.mean(mouth) - (first + second) / 2
    half = np.exp(1j * np.angle(second - first - 1j * drop)) * max(2 * abs(second - first), 1.8 * abs(drop))
    corners = (eyes + drop / 10 + half * np.array([-1 - 1j, -1 + 1j, 1 + 1j, 1 - 1j]))[:, None].view(float)
    edges = transforms.new_tensor([[0, 0], [0, 256], [256, 256], [256, 0]]) - 0.5
    assert gap(similarity.apply(transforms, edges)[0], corners) < 1e-2
    expected = Image.fromarray(rolled).transform((256, 256), Image.QUAD, (corners + 0.5).ravel(), Image.BILINEAR)
    assert np.abs(crops[0].cpu().permute(1, 2, 0).numpy() - np.asarray(expected, float)).mean() < 1


def test_own_templates_and_sizes_that_are_not_square(aligner, portrait):
    faces, template = aligner(portrait), np.array(TEMPLATE) * 1.5 + (40, -20)
    crops, transforms = ftalign.crop(portrait, faces, (260, 150), template=template)
    matrix = estimate_transform("similarity", five_points(faces.numpy().points[0]), template).params
    np.testing.assert_allclose(transforms[0].cpu(), np.linalg.inv(matrix)[:2], atol=1e-3)
    assert crops.shape == (1, 3, 150, 260)
    narrow, square = (ftalign.crop(portrait, faces, size)[0].int() for size in ((96, 112), 112))
    assert (narrow - square[..., 8:104]).abs().max() <= 1
    _, shift = ftalign.crop(portrait, faces, template=faces.points[0] - 200)
    np.testing.assert_allclose(shift[0].cpu(), [[1, 0, 200], [0, 1, 200]], atol=1e-3)


def test_mirrored_specimens_are_turned_over(aligner, portrait):
    faces = replace(aligner(portrait), layout=ftalign.Layout.numbered(68))
    mirrored = replace(
        faces, points=faces.points * faces.points.new_tensor([-1, 1]) + faces.points.new_tensor([511, 0])
    )
    first, second = ftalign.crop(portrait, faces)[0], ftalign.crop(portrait[:, ::-1], mirrored)[0]
    assert (first.int() - second).abs().max() <= 1


@given(st.floats(-180, 180), st.floats(0.3, 7), st.floats(-90, 190), st.floats(-90, 190), st.booleans())
def test_every_sampler_matches_scipy(device, roll, step, x, y, reflect):
    stack, grid = np.random.default_rng(0).integers(0, 256, (2, 96, 128, 3), np.uint8), sampling.Grid(11, 7, reflect)
    transform = (
        similarity.from_pose(torch.tensor([[x, y]]), torch.tensor([step]), torch.tensor([roll])).double().numpy()
    )
    cuts = sampling.Cuts.plan(np.array([1]), transform, np.array([[128, 96]]), grid)
    factor = 1 << cuts.levels[0]
    assert factor == 1 or 0.79 < step / factor < 1.61
    level = stack[1].reshape(96 // factor, factor, -1, factor, 3).mean((1, 3))
    spots = np.einsum("ij,jhw->ihw", transform[0], [*np.meshgrid(range(11), range(7)), np.ones((7, 11))])
    spots, mode = (spots[::-1] + 0.5) / factor - 0.5, "reflect" if reflect else "nearest"
    expected = np.array([[ndimage.map_coordinates(level[..., n], spots, order=1, mode=mode) for n in range(3)]])
    there = torch.tensor(stack, device=device)
    np.testing.assert_allclose(sampling.cut_floats(there.double(), cuts, grid).cpu(), expected, atol=1e-6)
    planar = there.movedim(3, 1).contiguous().movedim(1, 3)
    for stacks in ([stack], [stack[:1, :5], planar[1:]]):
        for crops in (sampling.cut_on_host(stacks, cuts, grid), sampling.cut_on_device(stacks, cuts, grid, device)):
            np.testing.assert_allclose(crops.cpu(), expected, atol=1.6)


def test_large_crops_have_no_seams_and_borders_differ_only_outside(aligner, portrait):
    faces, floats = aligner(portrait), torch.tensor(portrait).permute(2, 0, 1) / 255
    black, replicated, reflected = (
        ftalign.crop(portrait, faces, (500, 400), 0.8, border=border)[0].cpu()
        for border in ("black", "replicate", "reflect")
    )
    inside = ftalign.crop(np.full((600, 512), 255, np.uint8), faces, (500, 400), 0.8)[0].cpu() > 0
    assert 0.2 < inside.float().mean() < 0.8
    assert torch.equal(black, replicated * inside)
    assert (black.int() - reflected * inside).abs().max() <= 1
    assert (replicated != reflected)[~inside].float().mean() > 0.5
    for picture in (floats, portrait):
        scaled = ftalign.crop(picture, faces, (500, 400), 0.8, dtype=torch.float32)[0].cpu()
        assert (255 * scaled - black).abs().max() < 1.1


@pytest.mark.parametrize("border", ["black", "reflect"])
def test_gradients_reach_the_pictures(aligner, border):
    pictures = torch.rand(2, 1, 6, 32, dtype=torch.float64, device=aligner.device, requires_grad=True)
    faces = aligner(pictures, [[-2, -1, 9, 8], [10, 1, 14, 5], [20, 0, 24, 4]], image_index=[1, 0, 1])

    def cut(images):
        return ftalign.crop(images, faces, (4, 3), border=border, dtype=torch.float64)[0]

    assert torch.autograd.gradcheck(cut, pictures, fast_mode=True, nondet_tol=1e-12)
    mixed = cut([(pictures[0] * 255).byte(), pictures[1]])
    assert (mixed - cut(pictures)).abs().max() < 0.01
    assert [bool(part.any()) for part in torch.autograd.grad(mixed.sum(), pictures)[0]] == [False, True]


@pytest.mark.parametrize(("size", "dtype"), [(64, torch.uint8), ((300, 400), torch.float32)])
def test_unchanged_crops_leave_their_pictures_as_they_were(aligner, portrait, astronaut, size, dtype):
    faces = aligner(images := [portrait[:, 190:], portrait[:9], astronaut], min_size=80)[::-1]
    pasted = ftalign.paste(images, *ftalign.crop(images, faces, size, dtype=dtype), faces.image_index)
    for found, image in zip(pasted, images, strict=True):
        assert torch.equal(found.cpu(), ftalign.read_picture(image))


@pytest.mark.parametrize("size", [256, 700])
def test_an_edit_lands_in_its_place_and_fades_out(aligner, portrait, size):
    picture = portrait[:, 190:] // 2
    crops, transforms = ftalign.crop(picture, faces := aligner(picture, [-20, 160, 160, 335]), size)
    hard, soft = (
        ftalign.paste(picture[..., ::-1], crops + 100, transforms, faces.image_index, feather=feather, bgr=True)[0]
        for feather in (0, 0.1)
    )
    hard, soft = (pasted.cpu().permute(1, 2, 0).numpy() - picture.astype(float) for pasted in (hard, soft))
    covered = cv2.warpAffine(np.ones((size, size)), transforms[0].cpu().numpy(), picture.shape[1::-1])
    within, without = (ndimage.minimum_filter(mask, 3) for mask in (covered > 0.99, covered == 0))
    assert np.abs(hard[within] - 100).mean() < 2
    assert np.abs(hard[within[:, 0], 0] - 100).mean() < 2  # The black beyond the picture's edge stays out.
    assert not hard[without].any() and not soft[without].any()
    assert np.abs(np.diff(ndimage.uniform_filter1d(soft.mean(2)[:, 40:100].mean(1), 3))).max() < 10 < soft.max()


def test_edits_of_overlapping_crops_both_stay(aligner, portrait):
    faces = aligner(portrait, [[170, 160, 350, 335], [230, 160, 410, 335]])
    crops, transforms = ftalign.crop(portrait, faces, margin=0.5)
    crops[0, :, 40:50, 40:50], crops[1, :, 70:80, 60:70] = 255, 0
    (pasted,) = ftalign.paste(portrait, crops.cpu().numpy(), transforms, faces.image_index)
    spots = similarity.apply(transforms, transforms.new_tensor([[[45, 45]], [[65, 75]]])).round().long()[:, 0].tolist()
    assert [pasted[:, y, x].tolist() for x, y in spots] == [[255] * 3, [0] * 3]
    for wrong, cause in (
        ((crops.movedim(1, 3), transforms, [0, 0]), "crops must be"),
        ((crops.float(), transforms, [0, 0]), r"crops\[0\]: float pixels"),
        ((crops, transforms[:1], [0, 0]), "one for each crop"),
        ((crops, transforms * 0, [0, 0]), "flatten"),
        ((crops, transforms, [0, 1]), "image_index"),
    ):
        with pytest.raises(ValueError, match=cause):
            ftalign.paste(portrait, *wrong)


def test_the_commands_framing_and_filters(run, portrait):
    Image.fromarray(np.hstack([portrait, portrait])).save("pair.bmp")
    framing = "--size", "80x60", "--template", "ffhq", "--border", "reflect", "--margin", "0.5"
    ((face,),) = (
        record["faces"] for record in run("crop", "pair.bmp", "-o", "a", "--max-faces", "1", *framing).records
    )
    faces = ftalign.load()("pair.bmp", max_faces=1)
    expected = ftalign.crop("pair.bmp", faces, (80, 60), 0.5, template="ffhq", border="reflect")[0][0].cpu()
    assert torch.equal(ftalign.read_picture(face["crop"]), expected)
    assert gap([face["points"]], faces.points) < 0.01
    assert run("crop", "pair.bmp", "-o", "b", "--min-quality", "1").records[0]["faces"] == []
    own = run("crop", "pair.bmp", "-o", "c", "--template", ",".join(map(str, np.ravel(TEMPLATE))), "--max-faces", "1")
    np.testing.assert_allclose(
        own.records[0]["faces"][0]["transform"], ftalign.crop("pair.bmp", faces)[1][0].cpu(), atol=1e-3
    )
    for wrong in (("--size", "big"), ("--template", "1,2,3"), ("--template", "10,20,30,40")):
        outcome = run("crop", "pair.bmp", "-o", "d", *wrong)
        assert (outcome.status, wrong[0][2:] in outcome.err, Path("d").exists()) == (2, True, False)

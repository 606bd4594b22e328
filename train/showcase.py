"""Draw the README's picture, from public-domain portraits and made-up leaves."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageOps
from skimage import data

import ftalign
from ftalign.practice import leaves

SIDE, GAP = 300, 6


def panel(aligner: ftalign.Aligner, picture: Image.Image, zoom: float) -> Image.Image:
    """The picture's first object, drawn on an enlarged copy so that the lines stay fine."""
    picture = ImageOps.scale(picture, zoom)
    found = aligner(picture)[:1]
    x1, y1, x2, y2 = found.boxes[0].tolist()
    margin = 0.2 * (x2 - x1)
    return ftalign.draw(picture, found).crop((x1 - margin, y1 - margin, x2 + margin, y2 + margin)).resize((SIDE, SIDE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", "-o", type=Path, required=True)
    output, faces = parser.parse_args().output, ftalign.load()
    pictures, points = zip(*leaves(42, np.random.default_rng(0)), strict=True)
    mine = ftalign.train(ftalign.Dataset(pictures[:40], points[:40]), quiet=True)
    panels = [
        panel(faces, Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)), 2),
        panel(faces, Image.fromarray(data.astronaut()).rotate(-20, Image.Resampling.BICUBIC, center=(224, 128)), 4),
        *(panel(mine, Image.fromarray(picture), 1.5) for picture in pictures[40:]),
    ]
    row = np.hstack([np.pad(one, ((0, 0), (0, GAP), (0, 0)), constant_values=255) for one in map(np.asarray, panels)])
    Image.fromarray(row[:, :-GAP]).save(output, quality=88)


if __name__ == "__main__":
    main()

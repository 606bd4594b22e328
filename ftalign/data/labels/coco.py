"""COCO keypoints. An annotation lists x, y and a visibility for each of its category's keypoints: 0 is not
labelled, 1 labelled but hidden, and 2 in view.

`specimen_id` and `units_per_pixel` are additions that other readers pass over.
"""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ftalign.data.labels.documents import MALFORMED, cause_of, parse_json
from ftalign.data.labels.specimens import COVERED, IN_VIEW, UNLABELLED, Labels, Specimen, parse_scale, stated_size
from ftalign.data.tables import read_text


def read(path: Path) -> Labels:
    text = read_text(path)
    try:
        document = parse_json(text)
        images = {str(image["id"]): str(image["file_name"]) for image in document["images"]}
        sizes = {str(image["id"]): stated_size(image) for image in document["images"]}
        categories = {str(category["id"]): category for category in document["categories"]}
        annotations = list(document["annotations"])
    except MALFORMED as error:
        raise ValueError(f"{path}: not JSON of COCO keypoints: {cause_of(error)}") from None
    labels, skipped = Labels(), 0
    for number, annotation in enumerate(annotations, 1):
        origin = f"{path}, annotation {number}"
        try:
            if float(annotation.get("iscrowd") or 0) or not any(map(float, (annotation.get("keypoints") or [])[2::3])):
                skipped += 1
                continue
            triples = _triples(annotation, categories, labels)
            points, flags = np.where(triples[:, 2:] > 0, triples[:, :2], np.nan), triples[:, 2]
            specimen = Specimen(origin, images[str(annotation["image_id"])], points)
            specimen.visibility = np.select([flags >= IN_VIEW, flags > 0], [IN_VIEW, COVERED], float(UNLABELLED))
            specimen.stated_size = sizes[str(annotation["image_id"])]
            if annotation.get("specimen_id") is not None:
                specimen.id = str(annotation["specimen_id"])
            specimen.scale = parse_scale(str(annotation.get("units_per_pixel")))
            if any(annotation.get("bbox") or []):
                x, y, width, height = map(float, annotation["bbox"])
                specimen.box = [x, y, x + width, y + height]
            labels.specimens.append(specimen)
        except MALFORMED as error:
            labels.problems.append(f"{origin}: {cause_of(error)}")
    if skipped:
        labels.notes.append(f"{path}: {skipped} annotations that are crowds or have no keypoints are left out")
    return labels


def _triples(annotation: dict[str, Any], categories: dict[str, Any], labels: Labels) -> np.ndarray:
    """(K, 3) in the order of the first category that occurs, which also gives `labels` its names and contours."""
    category = categories[str(annotation["category_id"])]
    names = [str(name) for name in category["keypoints"]]
    if len(annotation["keypoints"]) != 3 * len(names):
        raise ValueError(f"has {len(annotation['keypoints'])} numbers for its category's {len(names)} keypoints")
    if labels.names is None:
        edges = [[int(point) - 1 for point in edge] for edge in category.get("skeleton") or []]
        # The format counts from 1. A skeleton that does not is only a drawing aid, and is dropped.
        valid = all(0 <= point < len(names) for edge in edges for point in edge)
        labels.names, labels.contours = names, edges if valid else ()
    if sorted(names) != sorted(labels.names):
        raise ValueError(f"its category {category.get('name')!r} has other keypoints than the first; keep one category")
    triples = np.array(annotation["keypoints"], dtype=np.float64).reshape(-1, 3)
    return triples if names == labels.names else triples[[names.index(name) for name in labels.names]]


def write(labels: Labels) -> str:
    pictures = {
        image: (number, specimens[0].size()) for number, (image, specimens) in enumerate(labels.by_picture().items(), 1)
    }
    annotations = []
    for number, specimen in enumerate(labels.specimens, 1):
        x1, y1, x2, y2 = specimen.box_or_bounds()
        points = zip(specimen.points.round(4).tolist(), specimen.flags(), strict=True)
        extras = {"specimen_id": specimen.id, "units_per_pixel": specimen.scale}
        annotations.append(
            {
                "id": number,
                "image_id": pictures[specimen.image][0],
                "category_id": 1,
                "keypoints": [value for point, flag in points for value in ((*point, flag) if flag else (0, 0, 0))],
                "num_keypoints": int(np.isfinite(specimen.points[:, 0]).sum()),
                "bbox": [round(value, 4) for value in (x1, y1, x2 - x1, y2 - y1)],
                "area": round((x2 - x1) * (y2 - y1), 4),
                "iscrowd": 0,
                **{key: value for key, value in extras.items() if value is not None},
            }
        )
    skeleton = [[a + 1, b + 1] for contour in labels.contours for a, b in pairwise(contour)]
    document = {
        "info": {"description": "Written by ftalign"},
        "images": [{"id": n, "file_name": name, "width": w, "height": h} for name, (n, (w, h)) in pictures.items()],
        "annotations": annotations,
        "categories": [{"id": 1, "name": "object", "keypoints": list(labels.point_names()), "skeleton": skeleton}],
    }
    return json.dumps(document) + "\n"

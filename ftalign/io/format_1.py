"""The migration of model files from format 1, whose kinds and keys were that release's class and field names."""

from collections.abc import Collection
from typing import Any

# Each kind's name in format 2, and those of its keys that differ there.
KINDS: dict[str, tuple[str, dict[str, str]]] = {
    "Model": ("model", {"assessor": "quality"}),
    "Layout": ("layout", {}),
    "Provenance": ("provenance", {}),
    "Octants": ("orientation_cells", {}),
    "Hybrid": ("hybrid", {}),
    "Layer": ("hybrid_layer", {"view": "feature_map"}),
    "View": ("feature_map", {"octants": "orientations"}),
    "Stage": ("stage", {"probe": "sampler"}),
    "Probe": ("descriptor_sampler", {}),
    "Experts": ("experts", {}),
    "Regressor": ("regressor", {}),
    "Parts": ("parts", {}),
    "PartSearch": ("part_search", {}),
    "Patch": ("phog_patch", {}),
    "PartRegression": ("part_regression", {}),
    "Hierarchy": ("hierarchy", {"lean": "label_bias"}),
    "Centring": ("centring", {}),
    "NetworkLayer": ("hierarchy_layer", {}),
    "PointClassifiers": ("point_classifiers", {"view": "channels"}),
    "ChannelView": ("channel_map", {"octants": "orientations"}),
    "Assessor": ("quality", {}),
    "ErrorModel": ("error_model", {"usual": "median_log_errors"}),
    "SecondLook": ("second_look", {}),
    "Detector": ("cascade_detector", {"box_frame": "box_transform"}),
    "Scanner": ("scanner", {"octants": "orientations"}),
    "Cascade": ("cascade", {}),
    "HaarClassifier": ("haar_classifier", {}),
    "Verifier": ("verifier", {"probe": "sampler", "judge": "head"}),
    "WholePicture": ("whole_picture", {"box_frame": "box_transform"}),
}
LISTS = {"layers", "stages", "passes", "experts"}
TABLES = {"parts", "settings"}


def migrated(record: dict[str, Any], tensors: Collection[str], place: str = "model") -> dict[str, Any]:
    """A record as format 2 has it. Format 1 gave a tensor as its bare name, which is its `place` in the tree."""
    kind, renamed = KINDS[record["kind"]]
    new: dict[str, Any] = {}
    for key, value in record.items():
        if (inner := f"{place}.{key}") in tensors:
            value = {"kind": "tensor", "name": inner}
        elif isinstance(value, dict):
            value = {"kind": "table", "entries": value} if key in TABLES else migrated(value, tensors, inner)
        elif isinstance(value, list) and key in LISTS:
            value = {"kind": "list", "items": [migrated(item, tensors, f"{inner}.{n}") for n, item in enumerate(value)]}
        new[renamed.get(key, key)] = value
    return new | {"kind": kind}

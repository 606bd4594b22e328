"""An exported file on ONNX Runtime, against its model in torch."""

from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import torch
from matplotlib.cbook import get_sample_data
from torch import Tensor

from ftalign.export.program import FITTED, STARTS
from ftalign.io.images import read_colour, read_grey
from ftalign.kernels.pyramid import build_pyramid
from ftalign.models.detector.whole_picture import WholePicture
from ftalign.models.model import FitStarts, Model
from ftalign.pipeline.batches import Batch
from ftalign.pipeline.runner import Runner

# For the mean difference of a face's values: in pixels, in degrees, and for all others in probability.
TOLERANCES = {"points": 0.1, "boxes": 0.1, "angles": 0.3, "head_pose": 0.3}
PROBABILITY_TOLERANCE = 0.01
# Fits of nothing can magnify their rounding. Each may also differ as torch's own does when its box moves this far.
NUDGE = 2e-3
STRAY_SHARE = 0.1
BOXES = 30
ERRORS_ONLY = 3


class ExportError(ValueError):
    """The file does not give torch's results."""


def check_against_torch(content: bytes, runner: Runner) -> None:
    """On a portrait and on parts of it. A runner without a detector stands for the file that takes boxes."""
    portrait = read_colour(str(get_sample_data("grace_hopper.jpg", asfileobj=False))).numpy()
    model, session, strays = runner.model, _session(content), list[bool]()
    if model.detector is not None:
        for picture in _views(portrait):
            grey, outputs = read_grey(picture, weights=model.grey_weights), _run(session, image=picture)
            found = next(runner.run([Batch([grey], 0)], None, 1)).faces
            if len(outputs["points"]) != (0 if found is None else len(found.points)):
                raise ExportError("the exported file was not kept: it does not find the objects that torch does")
            if found is not None and len(found.points):
                nudged = _fitted(model, picture, torch.column_stack([found.boxes + NUDGE, found.angles]))
                strays += _strays(outputs, found._asdict(), nudged)
    if not isinstance(model.detector, WholePicture):
        # Boxes anywhere take every branch, and serve a model of objects that a portrait does not show.
        random = np.random.default_rng(0)
        centres, halves = random.uniform(150, 350, (BOXES, 2)), random.uniform(30, 150, (BOXES, 1))
        starts = np.hstack([centres - halves, centres + halves, np.full_like(halves, np.nan)]).astype(np.float32)
        if model.detector is None:
            outputs = _run(session, image=portrait, boxes=starts[:, :4].copy())
        else:
            outputs = {"points": _run(_session(_from_starts(content)), image=portrait, **{STARTS: starts})[FITTED]}
        strays += _strays(outputs, *(_fitted(model, portrait, torch.from_numpy(starts + by)) for by in (0, NUDGE)))
    if (share := sum(strays) / max(len(strays), 1)) > STRAY_SHARE:
        raise ExportError(f"the exported file was not kept: {share:.0%} of its test results differ from torch's")


def _views(portrait: np.ndarray) -> Iterator[np.ndarray]:
    for turns in range(4):
        for part in (portrait, portrait[61:430, 90:425], portrait[::2, ::-2]):
            yield np.rot90(part, turns).copy()


def _fitted(model: Model, picture: np.ndarray, starts: Tensor) -> dict[str, Tensor]:
    """From (N, 5) boxes and rolls."""
    pyramid = build_pyramid([read_grey(picture, weights=model.grey_weights)], starts.device)
    return model.fit(pyramid, FitStarts(torch.zeros_like(starts[:, 0]).long(), starts[:, :4], starts[:, 4]))._asdict()


def _strays(outputs: dict[str, np.ndarray], expected: dict[str, Tensor], nudged: dict[str, Tensor]) -> list[bool]:
    """Whether each face differs."""
    alike = []
    for name, values in outputs.items():
        others = torch.stack([torch.from_numpy(values), nudged.get(name, expected[name])])
        gap, own_gap = (others - expected[name]).abs().view(2, len(values), -1).mean(2)
        alike.append(gap <= TOLERANCES.get(name, PROBABILITY_TOLERANCE) + own_gap)
    return (~torch.stack(alike).all(0)).tolist()


def _from_starts(content: bytes) -> bytes:
    """The same file, with an input in the place of its detector's results."""
    model = ir.from_proto(onnx.load_from_string(content))
    nodes = list(model.graph)
    found, fitted = (next(node for node in nodes if node.outputs[0].name == name) for name in (STARTS, FITTED))
    model.graph.inputs.append(starts := ir.val(STARTS, ir.DataType.FLOAT, [None, 5]))
    found.outputs[0].replace_all_uses_with(starts)
    model.graph.outputs[:] = fitted.outputs
    model.graph.remove([found, *nodes[nodes.index(fitted) + 1 :]])
    return ir.to_proto(model).SerializeToString()


def _session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, ERRORS_ONLY
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def _run(session: onnxruntime.InferenceSession, **inputs: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))

"""Which models can be exported, and what their files say of themselves."""

import json
import warnings
from copy import deepcopy
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import torch

from ftalign.backend.devices import computing
from ftalign.io.atomic import replacing
from ftalign.models.description import describe_model
from ftalign.models.detector.boosted import CascadeDetector
from ftalign.models.detector.network import NetworkDetector
from ftalign.models.hybrid import Hybrid
from ftalign.models.model import Model
from ftalign.pipeline.runner import Runner
from ftalign.pipeline.search import Search

UNCHECKED = "could not check the exported file against torch, since ONNX Runtime is not installed"


def write_onnx(model: Model, path: Path, boxes: bool, search: Search) -> None:
    """Write the file, unless ONNX Runtime shows that its results are not torch's."""
    _check_exportable(model, boxes, search)
    if not all(map(find_spec, ("onnx", "onnx_ir", "onnxscript"))):
        raise ModuleNotFoundError("exporting needs more libraries: pip install 'ftalign[export]'", name="onnxscript")
    import onnx
    import onnx_ir as ir

    from ftalign.export.graph import trace
    from ftalign.export.program import Program

    with replacing(path) as partial, partial.open("wb") as file, computing(cpu := torch.device("cpu")):
        model = model if model.landmarks.mean.is_cpu else deepcopy(model).to(cpu)
        runner = Runner(replace(model, detector=None) if boxes else model, False, search)
        traced = trace(Program(runner), boxes)
        traced.metadata_props.update(_metadata(runner))
        onnx.checker.check_model(content := ir.to_proto(traced).SerializeToString())
        if find_spec("onnxruntime"):
            from ftalign.export.checking import check_against_torch

            check_against_torch(content, runner)
        else:
            warnings.warn(UNCHECKED, stacklevel=3)
        file.write(content)


def _check_exportable(model: Model, boxes: bool, search: Search) -> None:
    if not isinstance(model.landmarks, Hybrid):
        raise ValueError(f"only hybrid models can be exported, and this is a {model.method} model")
    if boxes:
        if given := [name for name, value in asdict(search).items() if value != getattr(Search(), name)]:
            raise ValueError(f"a file that takes boxes searches for nothing, so it has no use for {', '.join(given)}")
    elif model.detector is None:
        raise ValueError("this model has no detector, so its file must take boxes: pass boxes=True, or --boxes")
    elif isinstance(model.detector, CascadeDetector):
        raise ValueError(
            "a boosted cascade detector cannot be exported: pass boxes=True or --boxes for a file that takes boxes, "
            "or give the model a network detector"
        )


def _metadata(runner: Runner) -> dict[str, str]:
    """The lines of `ftalign info`, and as JSON the layout, the mean shape and the options."""
    model, options = runner.model, asdict(runner.search) | {"max_faces": runner.max_faces}
    if isinstance(model.detector, NetworkDetector):
        options |= {name: options[name] or getattr(model.detector, name) for name in ("min_size", "rotations")}
    facts = {"layout": asdict(model.layout), "mean_shape": model.landmarks.mean.tolist()}
    facts |= {} if model.detector is None else {"options": options}
    return describe_model(model) | {name: json.dumps(fact, default=float) for name, fact in facts.items()}

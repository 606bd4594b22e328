"""What an exported file computes, from its inputs to its outputs."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ftalign.backend.chunks import map_columns, take_rows
from ftalign.backend.spellings import Spellings, respelled
from ftalign.export import detection, kernels
from ftalign.export.operators import branch, highest, map_rows, named
from ftalign.export.pyramid import neighbourhood, whole_pyramid
from ftalign.kernels import descriptors, orientation, primitives, suppression, warp
from ftalign.kernels.pyramid import Pyramid
from ftalign.models import chunking, revising
from ftalign.models.detector import canvas, network
from ftalign.models.model import FitResults, FitStarts
from ftalign.pipeline.neighbourhoods import reach
from ftalign.pipeline.runner import SPARE_CANDIDATES, Runner
from ftalign.shapes import similarity

# The file's names for the (N, 5) boxes and rolls from which fits begin, and for the points at which they end.
STARTS, FITTED = "starts", "fitted"


def _map_faces(method: Callable[..., Any], pyramid: Pyramid, faces: Any, *options: object, **compiling: bool) -> Any:
    return method(pyramid, *options, faces)


def _revise(results: Any, chosen: Tensor, step: Callable[[Any], Any], inputs: Any) -> Any:
    if isinstance(count := chosen.shape[0], int) and count == 1:
        return branch(chosen, step, inputs, results)
    rows = chosen.nonzero()[:, 0]
    return map_columns(lambda old, new: old.index_put([rows], new), results, step(take_rows(inputs, rows)))


SPELLINGS: Spellings = {
    canvas.find_cells: detection.find_cells,
    chunking.map_faces: _map_faces,
    descriptors.point_descriptors: kernels.point_descriptors,
    descriptors.pool_and_pad: kernels.pool_and_pad,
    network.map_crops: map_rows,
    orientation.octant_channels: kernels.octant_channels,
    primitives.integers: kernels.integers,
    revising.revise: _revise,
    similarity.apply: kernels.apply,
    similarity.compose: kernels.compose,
    similarity.fit_with: kernels.fit_with,
    similarity.from_pose: kernels.from_pose,
    similarity.invert: kernels.invert,
    similarity.scale_of: kernels.scale_of,
    suppression.batched_nms: detection.batched_nms,
    warp.warp: kernels.warp,
}


class Program(nn.Module):
    """The runner's model is no child of this, so that tracing leaves it as it is for other threads."""

    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self.runner, self.reach = runner, reach(runner.model)

    def forward(self, image: Tensor, boxes: Tensor | None = None) -> dict[str, Tensor]:
        """An (H, W, 3) uint8 picture and any (N, 4) boxes, to fields of `Faces`."""
        with respelled(SPELLINGS):
            if boxes is None:
                return self._find(whole_pyramid(self.runner.model, image))
            pyramid, corner = neighbourhood(self.runner.model, image, boxes, self.reach)
            fits = self._fit(pyramid, F.pad(boxes - torch.cat([corner, corner]), (0, 1), value=torch.nan))
            return _fields(fits._replace(points=fits.points + corner))

    def _find(self, pyramid: Pyramid) -> dict[str, Tensor]:
        runner, least = self.runner, self.runner.search.min_quality
        found = runner.detect(pyramid)
        starts, scores, most = torch.cat([found.boxes, found.angles[:, None]], 1), found.scores, runner.max_faces
        if most and not least:
            rows = highest(scores, most + SPARE_CANDIDATES * runner.ranks_by_fit)
            starts, scores = starts[rows], scores[rows]
        fits = self._fit(pyramid, starts)
        fields = {"boxes": starts[:, :4], "scores": scores, **_fields(fits)}
        if not least and not runner.ranks_by_fit:
            return fields
        wanted = fits.quality >= (least or 0)
        if most:
            merit = torch.where(wanted, scores * fits.quality if runner.ranks_by_fit else scores, -1)
            wanted &= torch.zeros_like(merit).index_put([highest(merit, most)], torch.tensor(1.0)) > 0
        rows = wanted.nonzero()[:, 0]
        return {name: field.index_select(0, rows) for name, field in fields.items()}

    def _fit(self, pyramid: Pyramid, starts: Tensor) -> FitResults:
        def fit(start: Tensor) -> FitResults:
            return self.runner.model.fit(pyramid, FitStarts(torch.tensor([0]), start[:, :4], start[:, 4]))

        fits = map_rows(fit, named(STARTS, starts))
        return fits._replace(points=named(FITTED, fits.points))


def _fields(fits: FitResults) -> dict[str, Tensor]:
    return {name: field for name, field in fits._asdict().items() if field is not None and name != "transforms"}

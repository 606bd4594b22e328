"""How results, data sets and models look in Jupyter."""

from pathlib import Path

from ftalign.aligner import Aligner
from ftalign.dataset import Dataset
from ftalign.display.descriptions import describe_model
from ftalign.display.markup import facts, table, thumbnail
from ftalign.faces import Faces

ROWS, PICTURES = 12, 3


def faces_html(faces: Faces) -> str:
    shown = faces[:ROWS].numpy()
    columns = {
        "image": shown.image_index.tolist(),
        **({} if shown.track_id is None else {"track": shown.track_id.tolist()}),
        "box": [", ".join(f"{side:.0f}" for side in box) for box in shown.boxes],
        "score": [f"{score:.2f}" for score in shown.scores],
        "quality": [f"{quality:.2f}" for quality in shown.quality],
        "roll": [f"{angle:.0f}°" for angle in shown.angles],
        "unsure points": (shown.confidence < 0.5).sum(1).tolist(),
    }
    rows = table(list(columns), zip(*columns.values(), strict=True)) if len(faces) else ""
    return facts(repr(faces), {}) + rows + (f"<p>and {len(faces) - ROWS} more</p>" if len(faces) > ROWS else "")


def dataset_html(data: Dataset) -> str:
    lines = {
        "pictures": str(len(data.picture_index().unique())),
        "groups": str(len(set(data.groups))),
        "missing points": str(int((~data.known).sum())),
        "mirrored in training": "yes" if data.layout.mirror_pairs else "no, since the layout has no mirror pairs",
    }
    rows = data.known.any(1).nonzero()[:, 0].tolist()
    examples = rows[:: max(1, len(rows) // PICTURES)][:PICTURES]
    pictures = (thumbnail(data.images[row], Path(data.name(row)).name, data.points[row].numpy()) for row in examples)
    return facts(repr(data), lines) + "".join(pictures)


def aligner_html(aligner: Aligner) -> str:
    return facts(repr(aligner), describe_model(aligner.model))

"""Which label files a name stands for, and what format they are in."""

import codecs
import re
from itertools import islice
from pathlib import Path

from ftalign.data.labels import deeplabcut, yolo_folders
from ftalign.data.labels.formats import FORMATS, Format, format_of
from ftalign.data.tables import MAX_TITLE_ROWS
from ftalign.io.folders import all_visible_files, refuse_pipe
from ftalign.io.unsupported import refusal, unsupported

SUFFIXES = ", ".join(dict.fromkeys(kind.suffix for kind in FORMATS.values()))
# The bytes at a file's start that tell apart the formats of one ending.
HEAD = 1 << 18
DEEPLABCUT = re.compile(rb'^[ "]*coords[ ",;\t]+[xy][ ",;\t]+[xy]\b', re.IGNORECASE | re.MULTILINE)
LABELME = re.compile(rb'"(shapes|imagePath|imageData)"\s*:', re.IGNORECASE)
COCO = re.compile(rb'"(images|annotations|categories)"\s*:', re.IGNORECASE)
XML_ROOT = rb"\A[^<]*(?:<[?!][^>]*>\s*)*<"
# Other tools' files that have the ending of one of ours.
LOOKALIKES = [
    (
        ".xml",
        XML_ROOT + rb"annotations[\s>]",
        "CVAT's XML",
        "export the task as COCO Keypoints or Ultralytics YOLO Pose",
    ),
    (".xml", XML_ROOT + rb"annotation[\s>]", "Pascal VOC's XML", "it holds boxes, so label points, as in LabelMe"),
    (".json", rb'\A\W*\[\s*\{(?s:.*?)"(keypointlabels|from_name)"', "Label Studio's JSON", "export it as COCO"),
    (".json", rb'"(_via_\w+|shape_attributes)"\s*:', "a file of the VGG Image Annotator", "save its points as CSV"),
    (".csv", rb"\A\W*track,frame_idx,", "SLEAP's table of a video's tracks", "export labelled frames as COCO"),
]


def format_in(file: Path) -> Format:
    """By its ending, and by its content where several formats have that."""
    kind, suffix = format_of(file), file.suffix.lower()
    if cause := unsupported(file):
        raise ValueError(f"{file}: {cause}")
    if kind is None:
        advice = "; for YOLO's labels, name their folder or dataset.yaml" * (suffix == ".txt")
        raise ValueError(f"{file}: a label file's name must end in one of {SUFFIXES}{advice}")
    if kind.suffix not in (".csv", ".json", ".xml"):
        return kind
    head = _row_starts(file) if kind.suffix == ".csv" else _head(file)
    if kind.suffix == ".csv" and DEEPLABCUT.search(head):
        return FORMATS["dlc"]
    if suffix == ".json" and (key := LABELME.search(head)) and not COCO.search(head, 0, key.start()):
        return FORMATS["labelme"]
    for ending, pattern, *words in LOOKALIKES:
        if ending == suffix and re.search(pattern, head):
            raise ValueError(f"{file}: {refusal(*words)}")
    return kind


def find_labels(path: Path) -> tuple[Format, list[Path]]:
    """The format and what its reader takes: a file itself, or the files of a folder's one set of labels."""
    if path.name == deeplabcut.SETTINGS and (path.parent / deeplabcut.FOLDER).is_dir():
        path = path.parent
    if not path.is_dir():
        path.stat()
        return format_in(path), [path]
    below = all_visible_files(path)
    files = [(file, kind) for file in below if (kind := format_of(file)) and kind is not FORMATS["yolo"]]
    if any(kind.single for _, kind in files):
        return _one_set(path, [(file, kind) for file, kind in files if kind.single])
    if yolo_folders.settings_in(path):
        return FORMATS["yolo"], [path]
    if tables := deeplabcut.project_files(path, below):
        return _one_set(path, [(file, format_in(file)) for file in tables], several=True)
    documents = [file for file, kind in files if kind.suffix == ".json"]
    if per_picture := set(filter(_is_labelme, documents)):
        # Among those, a damaged one is to be reported, and not passed over.
        return FORMATS["labelme"], [file for file in documents if file in per_picture or not _starts_as_json(file)]
    if files:
        return _one_set(path, [(file, format_in(file)) for file, _ in files])
    if yolo_folders.looks_like_yolo(path):
        return FORMATS["yolo"], [path]
    known = next((f"; {file} {cause}" for file in below if (cause := unsupported(file))), "")
    raise ValueError(f"{path}: holds no label files ({SUFFIXES}){known}")


def _head(file: Path) -> bytes:
    with refuse_pipe(file).open("rb") as source:
        return source.read(HEAD).removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n")


def _row_starts(file: Path) -> bytes:
    """A table of many animals has rows that are longer than any head."""
    with refuse_pipe(file).open(encoding="latin-1") as source:
        return "\n".join(line[:100] for line in islice(source, MAX_TITLE_ROWS + 4)).encode("latin-1")


def _starts_as_json(file: Path) -> bool:
    return bool(re.match(rb"\s*[\[{][^\0]", _head(file)))


def _is_labelme(file: Path) -> bool:
    try:
        return format_in(file) is FORMATS["labelme"]
    except ValueError:
        return False


def _one_set(folder: Path, files: list[tuple[Path, Format]], several: bool = False) -> tuple[Format, list[Path]]:
    kinds = {kind: file for file, kind in files}
    kind, chosen = files[0][1], [file for file, _ in files]
    if len(kinds) > 1 or (len(chosen) > 1 and not (several or kind.single or kind is FORMATS["tps"])):
        examples = list(kinds.values()) if len(kinds) > 1 else chosen
        raise ValueError(f"{folder}: holds several sets of labels, such as {examples[0]} and {examples[1]}; name one")
    return kind, chosen


def label_files(path: Path) -> list[Path]:
    """Every file of the set, in all its splits."""
    kind, files = find_labels(path)
    return yolo_folders.find_set(path).files() if kind is FORMATS["yolo"] else files


def held_out_split(path: Path) -> str | None:
    """The split to measure a model on, if this is a set that has one for training and another."""
    splits = yolo_folders.find_set(path).splits if find_labels(path)[0] is FORMATS["yolo"] else {}
    return next((name for name in ("val", "test") if splits.get(name) and "train" in splits), None)

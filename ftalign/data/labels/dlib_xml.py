"""dlib's and imglab's XML: `image` elements hold `box` elements, which hold named `part` elements.

dlib ignores EXIF, so its points lie in the picture as it is stored. It reads only whole numbers, and
passes over attributes that it does not know. So `exact_x`, `exact_y`, `id` and `scale` keep what would be lost.
"""

import math
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np

from ftalign.data.labels.specimens import (
    Labels,
    Specimen,
    as_points,
    in_number_order,
    number_text,
    parse_number,
    parse_scale,
)
from ftalign.data.tables import is_utf8
from ftalign.io.folders import refuse_pipe

BARE_AMPERSAND = re.compile(rb"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)")
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class _Reader:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path, self.labels, self.image, self.ignored = path, Labels(), "", False
        self.parts: list[dict[str, tuple[float, float]]] = []
        self.parser = expat.ParserCreate(encoding)
        self.parser.StartElementHandler = self.start
        self.parser.EntityDeclHandler = self.refuse_entity

    def origin(self) -> str:
        return f"{self.path}, line {self.parser.CurrentLineNumber}"

    def refuse_entity(self, name: str, *details: object) -> None:
        raise ValueError(f"{self.origin()}: declares the entity {name!r}, and entities are not expanded")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag, values = tag.lower(), {key.lower(): value.strip() for key, value in attributes.items()}
        try:
            if tag == "image":
                self.image = values["file"]
            elif tag == "box":
                self.ignored = values.get("ignore", "0").lower() not in ("0", "false")
                self.parts.append({})
                self.labels.specimens.append(Specimen(self.origin(), self.image, np.empty(0), values.get("id")))
                left, top, width, height = (parse_number(values[key]) for key in ("left", "top", "width", "height"))
                self.labels.specimens[-1].box = [left, top, left + width - 1, top + height - 1]
                self.labels.specimens[-1].scale = parse_scale(values.get("scale", ""))
            elif tag == "part" and not self.ignored:
                name = str(int(values["name"])) if values["name"].isdecimal() else values["name"]
                if not self.parts or name in self.parts[-1]:
                    raise ValueError(f"the part {name!r} is not in a box, or is in it twice")
                self.parts[-1][name] = _coordinate(values, "x"), _coordinate(values, "y")
        except KeyError as error:
            self.labels.problems.append(f"{self.origin()}: <{tag}> lacks the attribute {error}")
        except ValueError as error:
            self.labels.problems.append(f"{self.origin()}: {error}")


def _coordinate(values: dict[str, str], axis: str) -> float:
    """The exact value, unless the point has been moved since."""
    whole, exact = parse_number(values[axis]), parse_number(values.get(f"exact_{axis}", ""))
    return exact if abs(exact - whole) <= 0.5 else whole


def read(path: Path) -> Labels:
    content = refuse_pipe(path).read_bytes()
    # dlib writes a name's bytes as they are, with no escapes, under a declaration of ISO-8859-1.
    as_dlib_writes = b"\0" not in content and is_utf8(content.decode(errors="surrogateescape"))
    reader = _Reader(path, "UTF-8" if as_dlib_writes else None)
    try:
        reader.parser.Parse(content if b"\0" in content else BARE_AMPERSAND.sub(b"&amp;", content), True)
    except LookupError as error:
        raise ValueError(f"{path}: {error}") from None
    except expat.ExpatError as error:
        raise ValueError(f"{path}, line {error.lineno}: not well-formed XML: {expat.ErrorString(error.code)}") from None
    labels = reader.labels
    # dlib orders parts by name.
    labels.names = in_number_order(sorted({name for parts in reader.parts for name in parts}))
    for specimen, parts in zip(labels.specimens, reader.parts, strict=True):
        specimen.points = as_points(parts.get(name, (math.nan, math.nan)) for name in labels.names)
    labels.specimens = [specimen for specimen, parts in zip(labels.specimens, reader.parts, strict=True) if parts]
    if empty := len(reader.parts) - len(labels.specimens):
        labels.notes.append(f"{path}: {empty} boxes that have no parts or are marked ignore are left out")
    return labels


def write(labels: Labels) -> str:
    root = ElementTree.Element("dataset")
    images, digits = ElementTree.SubElement(root, "images"), len(str(len(labels.point_names()) - 1))
    previous = None
    for specimen in labels.specimens:
        if specimen.image != previous:
            image, previous = _add(images, "image", file=specimen.image), specimen.image
        x1, y1, x2, y2 = map(round, specimen.box_or_bounds())
        box = _add(
            image, "box", top=y1, left=x1, width=x2 - x1 + 1, height=y2 - y1 + 1, id=specimen.id, scale=specimen.scale
        )
        for point, (x, y) in enumerate(specimen.points.tolist()):
            if not math.isnan(x):
                exact = (
                    {} if x.is_integer() and y.is_integer() else {"exact_x": number_text(x), "exact_y": number_text(y)}
                )
                # Padded, because dlib would put 10 before 2.
                _add(box, "part", name=f"{point:0{digits}}", x=round(x), y=round(y), **exact)
    ElementTree.indent(root)
    return f"<?xml version='1.0' encoding='UTF-8'?>\n{ElementTree.tostring(root, 'unicode')}\n"


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    texts = {key: NOT_IN_XML.sub("\ufffd", str(value)) for key, value in attributes.items() if value is not None}
    return ElementTree.SubElement(parent, tag, texts)

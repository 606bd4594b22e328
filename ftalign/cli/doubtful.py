"""The results that most need a person's eye: `align` names their pictures, and `track` saves their frames."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from ftalign.cli.label_output import save_labels
from ftalign.cli.outputs import print_message
from ftalign.cli.records import as_labels, as_specimens
from ftalign.data.labels.deeplabcut import PREFIX
from ftalign.data.labels.formats import FORMATS
from ftalign.data.labels.specimens import Specimen
from ftalign.faces import Faces
from ftalign.io.picture_files import write_picture

if TYPE_CHECKING:
    from ftalign.io.video import Frame

PICTURES_NAMED = 5
# A fit of this quality is not worth naming.
SURE = 0.95
# Frames that are closer, in seconds or in number, show the same mistake.
SECONDS_APART, FRAMES_APART = 0.5, 3


class DoubtfulPictures:
    """Remembers the few pictures whose worst fits are the worst."""

    def __init__(self) -> None:
        self._worst: dict[str, float] = {}

    def add(self, name: str, qualities: Iterable[float]) -> None:
        if (quality := min(qualities, default=1)) < SURE:
            ranked = sorted((self._worst | {name: quality}).items(), key=lambda pair: pair[1])
            self._worst = dict(ranked[:PICTURES_NAMED])

    def report(self) -> None:
        if self._worst:
            lines = "".join(f"\n  {quality:.2f}  {name}" for name, quality in self._worst.items())
            print_message(f"the most doubtful pictures, by the quality of their worst fit:{lines}")


class _Candidate(NamedTuple):
    quality: float
    number: int
    frame: Frame
    faces: Faces


@dataclass
class DoubtfulFrames:
    """Holds at most `count` frames of a video, and saves them in `folder` with labels in the format `kind`."""

    video: Path
    folder: Path
    count: int
    kind: str
    _kept: list[_Candidate] = field(default_factory=list)

    def label_path(self) -> Path:
        if FORMATS[self.kind].in_folder:
            return self.folder
        stem = f"{PREFIX}ftalign" if self.kind == "dlc" else f"{self.video.stem}_labels"
        return self.folder / f"{stem}{FORMATS[self.kind].suffix}"

    def files_at_risk(self) -> list[Path]:
        """All that might be replaced, since it is not known in advance which frames will be saved."""
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"{self.folder} is a file; name a folder for the doubtful frames")
        pattern = re.compile(rf"{re.escape(self.video.stem)}_\d{{6,}}\.(png|json)", re.IGNORECASE)
        return [self.label_path(), *(file for file in self.folder.glob("*") if pattern.fullmatch(file.name))]

    def add(self, number: int, frame: Frame, faces: Faces) -> None:
        if not len(faces):
            return
        new, kept = _Candidate(float(faces.quality.min()), number, frame, faces), self._kept
        if kept and (number - kept[-1].number < FRAMES_APART or abs(frame.time - kept[-1].frame.time) < SECONDS_APART):
            kept[-1] = min(kept[-1], new, key=lambda candidate: candidate.quality)
            return
        kept.append(new)
        if len(kept) > self.count:
            del kept[max(range(len(kept)), key=lambda place: kept[place].quality)]

    def save(self, overwrite: bool) -> None:
        if not self._kept:
            print_message("nothing was found in any frame, so none is saved for labelling")
            return
        specimens = []
        for _, number, frame, faces in self._kept:
            path = self.folder / f"{self.video.stem}_{number:06}.png"
            write_picture(Image.fromarray(frame.pixels(colour=True).copy()), path)
            # Only the points: a box, a quality or a flag would be out of date once they have been corrected.
            specimens += [Specimen(str(path), str(path), fit.points) for fit in as_specimens(str(path), faces)]
        labels = as_labels(specimens, self._kept[0].faces.layout)
        labels.contours = labels.mirror_pairs = ()
        save_labels(labels, self.label_path(), FORMATS[self.kind], None, [self.video], overwrite)
        print_message(f"saved {len(self._kept)} doubtful frames; correct {self.label_path()}, and add it to `train`")

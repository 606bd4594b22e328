"""Which pictures a command reads, and where their drawings go."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ftalign.cli.outputs import print_message
from ftalign.data.tables import NOT_UTF8, is_utf8, read_text
from ftalign.io.folders import find_pictures, mirrored_paths
from ftalign.io.unsupported import unsupported

if TYPE_CHECKING:
    from ftalign.aligner import Aligner
    from ftalign.data.labels.specimens import Specimen
    from ftalign.io.picture_files import Fetched

DRAWN_AS_THEY_ARE = (".jpg", ".jpeg", ".png")
# Files that lie beside pictures, and that nobody takes for one.
COMPANIONS = {".txt", ".md", ".db", ".ini", ".xmp", ".job", ".pts", ".asf", ".tps", ".csv", ".xml", ".json", ".jsonl"}
COMPANIONS |= {".yaml", ".yml", ".h5", ".cache"}


class Sources(NamedTuple):
    """The pictures' names, the `label_files` read and what they have `listed` for each, and any `boxes`."""

    pictures: list[str]
    label_files: list[Path]
    other_files: list[Path]
    listed: dict[str, list[Specimen]]
    boxes: dict[Path, list[list[float]]] | None

    def files(self) -> list[str | Path]:
        return [*self.pictures, *self.label_files, *self.other_files]

    def picture(self, name: str) -> str | Fetched:
        """Its name, or its bytes if only a label file holds it."""
        return (self.listed[name][0].embedded if name in self.listed else None) or name

    def are_results(self, name: str) -> bool:
        return name in self.listed and all(one.box and one.measures() for one in self.listed[name])

    def gives_boxes(self, name: str) -> bool:
        return self.boxes is not None or self.are_results(name)

    def to_stream(self, name: str, aligner: Aligner) -> Any:
        """A picture, with its boxes if the table or earlier results give them."""
        from ftalign.cli.records import as_faces

        if self.boxes is not None:
            return self.picture(name), self.boxes.get(Path(name).resolve(), [])
        return self.picture(name), as_faces(self.listed[name], aligner) if self.are_results(name) else None


def gather_sources(inputs: Sequence[str], listing: Path | None, boxes: Path | None, written: Path | None) -> Sources:
    """The pictures named by files, folders, globs, label files and a file of names.

    The job fills the folder `written` with pictures, so that is passed over where it lies within an input.
    """
    from ftalign.data.box_table import read_box_table
    from ftalign.data.labels.formats import format_of

    sources, passed_over = Sources([], [], list(filter(None, (listing, boxes))), {}, None), list[Path]()
    pictures = sources.pictures
    for argument in inputs:
        if format_of(path := Path(argument)) and path.is_file():
            _add_labels(path, sources)
        else:
            pictures += _outside(written, path, list(find_pictures(argument, passed_over)))
    endings = Counter(file.suffix.lower() or "no ending" for file in passed_over)
    if endings.keys() - COMPANIONS:
        counts = ", ".join(f"{count} {ending}" for ending, count in endings.most_common(8))
        print_message(f"{endings.total()} files whose names are not pictures' are passed over: {counts}")
        for file in {cause: file for file in passed_over if (cause := unsupported(file))}.values():
            if file.suffix.lower() not in COMPANIONS:
                print_message(f"{file} {unsupported(file)}")
    pictures += _listed(listing) if listing else ()
    folders = list(dict.fromkeys(path if path.is_dir() else path.parent for path in map(Path, inputs)))
    table = None if boxes is None else read_box_table(boxes, folders)
    if table and not inputs and not listing:
        pictures += map(str, table)
    if not pictures:
        given = [*inputs, *map(str, sources.other_files)]
        raise ValueError(f"no pictures in {', '.join(given)}" if given else "name some pictures, folders or a --list")
    return sources._replace(boxes=table)


def _add_labels(path: Path, sources: Sources) -> None:
    from ftalign.data.labels.finding import label_files
    from ftalign.data.labels.reading import read_labels, to_pixels

    labels = read_labels(path, curves=True, find=False)
    labels.raise_problems()
    for note in labels.notes:
        print_message(note)
    if any(len(specimen.points) for specimen in labels.specimens):
        to_pixels(labels)  # A picture that cannot be read fails in its turn.
    for name, specimens in labels.by_picture().items():
        sources.pictures.extend([name] * (name not in sources.listed))
        sources.listed[name] = specimens
    sources.label_files.extend(label_files(path))


def _outside(folder: Path | None, argument: Path, pictures: list[Path]) -> list[str]:
    if folder is not None and not argument.resolve().is_relative_to(real := folder.resolve()):
        inside = {parent for parent in {path.parent for path in pictures} if parent.resolve().is_relative_to(real)}
        if count := sum(path.parent in inside for path in pictures):
            print_message(f"{count} pictures in {folder} are passed over, since this job writes there")
        pictures = [path for path in pictures if path.parent not in inside]
    return list(map(str, pictures))


def _listed(listing: Path) -> Iterator[str]:
    for number, line in enumerate(read_text(listing).split("\n"), 1):
        if os.path.lexists(line):
            yield line
        elif not is_utf8(line):
            raise ValueError(f"{listing}, line {number}: {NOT_UTF8}")
        elif tidied := line.strip().strip('"'):
            yield tidied


def drawing_paths(sources: Sources, folder: Path) -> dict[str, Path]:
    """Each picture's place below `folder`, which mirrors the pictures' folders so that equal names stay apart."""
    names = [name for name in sources.pictures if sources.picture(name) != name or os.path.isfile(name)]  # noqa: PTH113
    places = dict(zip(names, mirrored_paths(names), strict=True))
    taken, paths = set(places.values()), {}
    for name, path in places.items():
        if path.suffix.lower() not in DRAWN_AS_THEY_ARE:
            path = path.with_name(f"{path.name}.jpg")
            while path in taken:
                path = path.with_name(f"{path.name}.jpg")
            taken.add(path)
        paths[name] = folder / path
    return paths

"""Telling which objects of one picture are the same in two sets of labels, and correcting one set by another."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ftalign.data.labels.specimens import Labels, Specimen, joined

# Distances between centres, in the larger object's widths. At the first, two labels are of one object whatever their
# IDs say. Up to the second, they are if nothing says otherwise.
SAME_PLACE, NEAR = 0.1, 0.5
# Every pair of a picture's objects is compared.
MOST_PAIRS = 2000**2


def centre_distances(first: Sequence[Specimen], second: Sequence[Specimen]) -> np.ndarray:
    """(M, N) in the larger one's widths, and NaN for a specimen without points."""
    ours, theirs = (np.reshape([_place(one) for one in specimens], (-1, 3)) for specimens in (first, second))
    widths = np.maximum(ours[:, None, 2], theirs[:, 2]).clip(1)
    return np.linalg.norm(ours[:, None, :2] - theirs[:, :2], axis=2) / widths


def _place(specimen: Specimen) -> list[float]:
    known = specimen.points[~np.isnan(specimen.points[:, 0])]
    return [*known.mean(0), np.ptp(known, axis=0).max()] if len(known) else [np.nan] * 3


def cheapest_pairs(costs: np.ndarray) -> dict[int, int]:
    """A row for each column that gets one. The lowest of the (M, N) costs come first, and infinite ones never."""
    rows, columns = np.isfinite(costs).nonzero()
    order, pairs, taken = costs[rows, columns].argsort(stable=True), dict[int, int](), set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if column not in pairs and row not in taken:
            pairs[column] = row
            taken.add(row)
    return pairs


def corrected(earlier: Labels, later: Labels, name: str) -> Labels:
    """Both count pixels from the top left. A note says what `later`, which is called `name`, has done."""
    whole = joined(_named_alike(earlier, later, name))
    specimens, corrections = whole.specimens[: len(earlier.specimens)], whole.specimens[len(earlier.specimens) :]
    # A fit that was written as missing must not erase a label.
    usable = [one for one in corrections if np.isfinite(one.points[:, 0]).sum() > 1]
    before, after = _rows_by_file(specimens), _rows_by_file(usable)
    lone = all(len(rows) == 1 for rows in (*before.values(), *after.values()))
    ids, replaced = {specimen.id for specimen in specimens} - {None}, 0
    for file, rows in after.items():
        old, new = [specimens[row] for row in before.get(file, ())], [usable[row] for row in rows]
        if len(old) * len(new) > MOST_PAIRS:
            raise ValueError(
                f"{name}: cannot match {len(new)} objects with {len(old)} in {file}; correct them in place"
            )
        pairs = cheapest_pairs(_costs(old, new, ids, lone)) if old else {}
        for number, specimen in enumerate(new):
            if number in pairs:
                specimens[before[file][pairs[number]]] = _correction(old[pairs[number]], specimen)
            else:
                # A data set knows the objects of one picture by its name.
                specimens.append(replace(specimen, image=old[0].image, embedded=old[0].embedded) if old else specimen)
        replaced += len(pairs)
    unused = f"; {count} with under two points are left out" if (count := len(corrections) - len(usable)) else ""
    whole.notes.append(f"{name}: replaces {replaced} objects and adds {len(usable) - replaced}{unused}")
    return replace(whole, specimens=specimens)


def _named_alike(earlier: Labels, later: Labels, name: str) -> list[Labels]:
    """Points go by their names if one set has all of the other's, and by their order if a set only numbers them."""
    ours, theirs = earlier.point_names(), later.point_names()
    numbered = [all(point.isdecimal() for point in names) for names in (ours, theirs)]
    if len(ours) == len(theirs) and any(numbered) and set(ours) != set(theirs):
        ours = theirs = theirs if numbered[0] and not numbered[1] else ours
    within = earlier.names and later.names and (set(ours) <= set(theirs) or set(theirs) <= set(ours))
    if list(ours) != list(theirs) and (not within or (any(numbered) and len(ours) != len(theirs))):
        lists = (f"{len(names)} ({', '.join(names[:6])}{', ...' * (len(names) > 6)})" for names in (theirs, ours))
        raise ValueError("{}: has other points than the labels before it: {} against {}".format(name, *lists))
    return [replace(earlier, names=ours), replace(later, names=theirs)]


def _rows_by_file(specimens: Sequence[Specimen]) -> dict[Path, list[int]]:
    rows: dict[Path, list[int]] = {}
    for row, specimen in enumerate(specimens):
        rows.setdefault(Path(specimen.image).resolve(), []).append(row)
    return rows


def _costs(old: Sequence[Specimen], new: Sequence[Specimen], ids: set[str | None], lone: bool) -> np.ndarray:
    """(M, N). With `lone`, no picture has several objects."""
    distances = centre_distances(old, new)
    same_id = np.array([[one.id is not None and one.id == other.id for other in new] for one in old])
    # IDs tell two objects apart only if both sets use the same ones.
    others = np.outer([one.id is not None for one in old], [one.id in ids for one in new]) & ~same_id
    near, unlabelled = distances < NEAR, np.isnan(distances)
    reasons = [same_id & near, distances < SAME_PLACE, same_id, near & ~others, (unlabelled | lone) & ~others]
    return np.select(reasons, [rank + np.fmin(distances, NEAR) for rank in range(len(reasons))], np.inf)


def _correction(old: Specimen, new: Specimen) -> Specimen:
    """It stays the same specimen, and keeps what the later file cannot say or does not."""
    known = new.points[~np.isnan(new.points[:, 0])].mean(0)
    still_round = old.box is not None and (known >= old.box[:2]).all() and (known <= old.box[2:]).all()
    return replace(
        new,
        image=old.image,
        embedded=old.embedded,
        id=old.id or new.id,
        scale=new.scale or old.scale,
        box=new.box or (old.box if still_round else None),
        columns=old.columns | {name: value for name, value in new.columns.items() if value},
    )

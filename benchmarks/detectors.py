"""The two face detectors beside their peers."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import ftalign
from benchmarks import peer
from benchmarks.timing import one_core, print_header, print_row, rates
from benchmarks.yunet import YuNet
from ftalign.evaluation.evaluate import nearest_results
from ftalign.io.images import read_grey
from train import accuracy, detection
from train.data import faces_300w, pictures_without_faces
from train.fddb import read_fddb


def _figures(detect: detection.Detect, data: Path) -> dict[str, str]:
    shares = detection.fairface_shares(detect, data)
    return {
        "Recall, FDDB": f"{detection.fddb_recall(detect, read_fddb(data / 'fddb' / 'test')):.1f}",
        "False faces a picture": f"{detection.false_faces(detect, pictures_without_faces(data, test=True)):.3f}",
        "Profiles seen": f"{detection.profiles_seen(detect, *detection.profiles(data, 'test')):.1f}",
        **{
            f"Still seen, {name}": f"{share:.1f}"
            for name, share in detection.still_seen(detect, faces_300w(data, "common"))
        },
        **{f"FairFace, {value}": f"{share:.1f}" for groups in shares.values() for value, share in groups.items()},
    }


def detection_rows(data: Path, device: str, yunet: Path | None) -> None:
    aligners = {name: ftalign.load(device=device, detector=name) for name in ("network", "cascade")}
    detectors = {str(name): detection.detecting(aligner) for name, aligner in aligners.items()}
    detectors |= {"dlib": peer.Dlib().detect} | ({"YuNet": YuNet(yunet).detect} if yunet else {})
    columns = [_figures(detect, data) for detect in detectors.values()]
    print_header("", *detectors)
    for label in columns[0]:
        print_row(label, *(column[label] for column in columns))
    common = faces_300w(data, "common")
    print_row(
        "NME on common from the listed boxes", f"{accuracy.nme(accuracy.placer(aligners['network']), common):.3f}"
    )
    errors = (common.errors(nearest_results(aligner, common)[0]).mean(1) for aligner in aligners.values())
    print_row(
        "The same from our own", *(f"{error.nanmean():.3f}, {int(error.isnan().sum())} missed" for error in errors)
    )


def detection_speed_rows(data: Path, device: str, yunet: Path | None) -> None:
    network, cascade = (ftalign.load(device=device, detector=name) for name in ("network", "cascade"))
    mixed = [read_grey(photo.path).numpy() for photo in read_fddb(data / "fddb" / "test")]
    photos = [read_grey(path).numpy() for path in sorted((data / "imm").glob("*.jpg"))[::4]]
    thumbnails = [cv2.resize(photo[100:420, 160:480], (80, 80), interpolation=cv2.INTER_AREA) for photo in photos]
    crowd = np.block([[thumbnails[(7 * y + x) % 60] for x in range(24)] for y in range(14)])
    large = cv2.resize(photos[0], (4000, 3000), interpolation=cv2.INTER_CUBIC)
    works = {
        "FDDB's test photos": ([mixed], 40),
        "The same, one a call": ([[photo] for photo in mixed[:100]], 40),
        "640x480 photos, `min_size=80`": ([photos], 80),
        "12 megapixels, `min_size=80`": ([[large]], 80),
        f"A crowd of 336 faces, of which the network finds {len(network.detect(crowd))}": ([[crowd]], 40),
    }
    print_header("`detect`, pictures a second on one core", "Network", "Cascade", *["YuNet"] * bool(yunet))
    with one_core():
        for label, (calls, min_size) in works.items():
            calls_to = [partial(aligner.detect, min_size=min_size) for aligner in (network, cascade)]
            jobs = [partial(_each, call, calls) for call in calls_to]
            pictures = [picture for call in calls for picture in call]
            jobs += [partial(_each, YuNet(yunet, min_size).faces, pictures)] if yunet else []
            ours, *others = rates(len(pictures), *jobs, rounds=5)
            print_row(label, f"{ours:,.1f}", *(f"{rate:,.1f} ({ours / rate:.2f}x)" for rate in others))


def _each(function: Callable[[Any], object], inputs: Iterable[object]) -> object:
    return list(map(function, inputs))

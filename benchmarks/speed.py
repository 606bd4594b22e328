"""Speed beside the peers, eager and compiled, in one run."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image

import ftalign
from benchmarks import peer
from benchmarks.timing import on_threads, one_core, print_header, print_row, rates
from benchmarks.yunet import YuNet
from ftalign.io.images import read_grey
from train.data import faces_300w

Job = Callable[[], object]
Work = Callable[[ftalign.Aligner], object]
SECTIONS = ("targets", "cores", "wide", "commands")


class SpeedBenchmark:
    """`outside` is the Python of MediaPipe's environment, and `yunet` that detector's ONNX file. Both are optional."""

    def __init__(self, data: Path, device: str, outside: Path | None, yunet: Path | None) -> None:
        self.device, self.outside, self.yunet, self.dlib = device, outside, yunet, peer.Dlib()
        faces = faces_300w(data, "common")[:256]
        self.pictures = [faces.read_picture(row).numpy() for row in range(len(faces))]
        self.boxes, self.rectangles = list(faces.start_boxes()[:, None].numpy()), peer.rectangles(faces.start_boxes())
        self.files = sorted((data / "imm").glob("*.jpg"))[::4]
        self.photos = [read_grey(path).numpy() for path in self.files]
        self.varied = sorted((data / "fddb" / "train").rglob("*.jpg"))[::30]

    def row(
        self, label: str, items: int, peer_job: Job | None, work: Work, model: str = "hybrid", rounds: int = 9
    ) -> None:
        jobs = [partial(work, ftalign.load(model, self.device, compile)) for compile in (False, True)]
        *theirs, eager, compiled = rates(items, *([peer_job] if peer_job else []), *jobs, rounds=rounds)
        ours = (_rate(rate) + (f" ({rate / theirs[0]:.2f}x)" if theirs else "") for rate in (eager, compiled))
        print_row(label, _rate(theirs[0]) if theirs else "", *ours)

    def dlib_faces(self) -> object:
        return list(map(self.dlib.predictor, self.pictures, self.rectangles, strict=True))

    def dlib_photos(self, photos: list[np.ndarray], upsampling: int = 0) -> Job:
        return lambda: [self.dlib.align(photo, upsampling) for photo in photos]

    @contextmanager
    def outsiders(self) -> Iterator[Callable[[str], Job | None]]:
        """From a peer's name to a job that runs it on the photos in its own process."""
        if self.outside is None:
            yield lambda name: None
            return
        with TemporaryDirectory() as folder:
            np.save(file := Path(folder, "photos.npy"), self.photos)
            command: list[str | Path] = [self.outside, "-I", Path(__file__).with_name("outside.py"), file]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

                def run(name: str) -> int:
                    assert process.stdout is not None
                    print(name, file=process.stdin, flush=True)
                    return int(process.stdout.readline())

                yield lambda name: partial(run, name)

    def targets(self) -> None:
        pictures, boxes, photos, dlib_photos = self.pictures, self.boxes, self.photos, self.dlib_photos(self.photos)
        print_header("A second, on one core", "Peer", "Default", "Compiled")
        with one_core(), self.outsiders() as outsider:
            self.row("Faces from boxes; dlib", 256, self.dlib_faces, lambda a: a(pictures, boxes), rounds=15)
            self.row("The same, one a call", 256, self.dlib_faces, lambda a: list(map(a, pictures, boxes, strict=True)))
            for model in ("parts", "hierarchy"):
                self.row(
                    f"Faces from boxes, `{model}`; dlib", 256, self.dlib_faces, lambda a: a(pictures, boxes), model
                )
            self.row("Photos, `min_size=80`; dlib", 60, dlib_photos, lambda a: a(photos, min_size=80))
            self.row("The same, one a call", 60, dlib_photos, lambda a: [a(photo, min_size=80) for photo in photos])
            if self.yunet:
                label = "Photos, `min_size=80`; YuNet with dlib's predictor"
                self.row(label, 60, self.yunet_with_dlib(self.yunet, photos, 80), lambda a: a(photos, min_size=80))
                varied, label = (
                    [read_grey(path).numpy() for path in self.varied],
                    "FDDB's photos, default call; the same",
                )
                self.row(label, len(varied), self.yunet_with_dlib(self.yunet, varied, 40), lambda a: a(varied))
            self.row("Photos, `min_size=160`; MediaPipe", 60, outsider("MediaPipe"), lambda a: a(photos, min_size=160))
            detectors = {"Haar cascade": outsider("Haar")} | ({"YuNet": self.yunet_photos()} if self.yunet else {})
            for name, peer_job in detectors.items():
                self.row(
                    f"Detection alone, `min_size=80`; {name}", 60, peer_job, lambda a: a.detect(photos, min_size=80)
                )

    def yunet_photos(self) -> Job:
        assert self.yunet is not None
        yunet = YuNet(self.yunet, 80)
        return lambda: list(map(yunet.faces, self.photos))

    def yunet_with_dlib(self, model: Path, photos: list[np.ndarray], min_size: int) -> Job:
        yunet = YuNet(model, min_size)

        def align(photo: np.ndarray) -> object:
            (found,) = yunet.detect([photo], False)
            return [self.dlib.predictor(photo, box) for box in peer.rectangles(found[:, :4])]

        return lambda: list(map(align, photos))

    def cores(self) -> None:
        print_header("Two cores against one", "Default", "Compiled")
        works: dict[str, Work] = {
            "1,024 faces from boxes": lambda a: a(self.pictures * 4, self.boxes * 4),
            "240 photos": lambda a: a(self.photos * 4, min_size=80),
            "240 JPEG files, streamed": lambda a: list(a.stream(self.files * 4, min_size=80)),
        }
        for label, work in works.items():
            jobs = (partial(work, ftalign.load(device=self.device, compile=compile)) for compile in (False, True))
            pairs = (rates(1, on_threads(1)(job), on_threads(2)(job), rounds=7) for job in jobs)
            print_row(label, *(f"{two / one:.2f}x" for one, two in pairs))

    def wide(self) -> None:
        photos, dlib, row = self.photos, self.dlib, partial(self.row, rounds=3)
        thumbnails = [cv2.resize(photo[100:420, 160:480], (80, 80), interpolation=cv2.INTER_AREA) for photo in photos]
        crowd = np.block([[thumbnails[(7 * y + x) % 60] for x in range(24)] for y in range(14)])
        varied = [read_grey(path).numpy() for path in self.varied]
        coloured = [cv2.cvtColor(photo, cv2.COLOR_GRAY2RGB) for photo in photos]
        large = cv2.resize(photos[0], (4000, 3000), interpolation=cv2.INTER_CUBIC)
        large += np.random.default_rng(0).integers(0, 6, large.shape, np.uint8) * (large < 250)
        found = ftalign.load(device=self.device)
        box, faces = found.detect(large, min_size=600).boxes.cpu(), found(coloured, min_size=80)
        print_header("A second, on one core", "dlib", "Default", "Compiled")
        with one_core(), TemporaryDirectory() as folder:
            Image.fromarray(large).convert("RGB").save(file := Path(folder, "large.jpg"), quality=90)
            many = thumbnails * 10
            row("Thumbnails of 80x80", len(many), self.dlib_photos(many, 1), lambda a: a(many))
            row("Photos of mixed sizes", len(varied), self.dlib_photos(varied, 1), lambda a: a(varied))
            row("A crowd of 336 faces in 2 megapixels", 1, self.dlib_photos([crowd], 1), lambda a: a(crowd))
            row("RGB photos, `min_size=80`", 60, self.dlib_photos(coloured), lambda a: a(coloured, min_size=80))
            row("12 megapixels, `min_size=80`", 1, self.dlib_photos([large]), lambda a: a(large, min_size=80))
            row("The same as a JPEG file, `min_size=600`", 1, None, lambda a: a(file, min_size=600))
            rectangle = peer.rectangles(box)[0]
            row(
                "12 megapixels, from a box",
                1,
                lambda: dlib.predictor(large, rectangle),
                lambda a: a(large, box.numpy()),
            )
            every = self.pictures * 16, self.boxes * 16
            row("4,096 faces from boxes", 4096, lambda: [self.dlib_faces() for _ in range(16)], lambda a: a(*every))
            chips = dlib.chips(coloured)
            row("Crops of 112x112", len(faces), chips, lambda a: ftalign.crop(coloured, faces))

    def commands(self) -> None:
        """Whole processes. The cache of compiled code is warm, except in the last row."""
        align = [sys.executable, "-m", "ftalign", "align", "--device", self.device, "-o", os.devnull]
        print_header("Seconds, on one core", "Default", "Compiled")
        with one_core(), TemporaryDirectory() as folder:
            pairs = [
                (_seconds([*align, self.files[0]]), _seconds([sys.executable, "-c", "import torch"])) for _ in range(9)
            ]
            print_row("`align` on one photo, beyond importing torch", f"{median(a - b for a, b in pairs):.2f}", "")
            (listing := Path(folder, "list.txt")).write_text("\n".join(map(str, self.files * 100)), encoding="utf-8")
            long_job = [*align, "--list", listing, "--min-size", "80"]
            _seconds([*long_job, "--compile"])
            print_row(
                "`align` on 6,000 JPEG photos", *(f"{_seconds(long_job + more):.0f}" for more in ([], ["--compile"]))
            )
            script = [sys.executable, "-c", FIRST_CALL, self.device, self.files[0]]
            empty = {"FTALIGN_CACHE": f"{folder}/code", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/torch"}
            eager, cold, warm = (_seconds([*script, flag], **empty) for flag in ("", "compile", "compile"))
            print_row("Start-up added by compiling, cold / cached", "", f"{cold - eager:.0f} / {warm - eager:.1f}")


FIRST_CALL = "import sys, ftalign; ftalign.load(device=sys.argv[1], compile=bool(sys.argv[3]))([sys.argv[2]] * 16)"


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 20 else f"{rate:.2f}"


def _seconds(command: list, **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"} | environment)
    return time.perf_counter() - start

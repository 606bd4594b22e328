"""Reading and writing video files."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer, Type

# A file whose packets stop this many seconds short of its stated length has been cut off.
CUT_SHORT = 0.5
MAX_ASPECT = 16
# MPEG-4 counts no more ticks a second.
MAX_TICKS = 65535
TICK = Fraction(1, 90000)
CODECS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".avi": "mpeg4", ".webm": "libvpx"}


class VideoError(ValueError):
    """A file that is not a whole video. The message names the file and the cause."""


class Frame(NamedTuple):
    """`time` is in seconds from the first frame, and `aspect` is a stored pixel's width over its height."""

    time: float
    raw: av.VideoFrame
    aspect: Fraction

    def pixels(self, colour: bool = False) -> np.ndarray:
        """(H, W) or (H, W, 3) uint8, as a player shows it: with square pixels, turned and mirrored as the file asks."""
        width = max(round(self.raw.width * self.aspect), 1)
        pixels = self.raw.to_ndarray(format="rgb24" if colour else "gray", width=width)
        # `side_data` would tie the frame into a cycle, where it and its converter's threads wait for the collector.
        side_data_of: Callable[..., SideDataContainer] = SideDataContainer
        if (matrix := side_data_of(self.raw).get(Type.DISPLAYMATRIX)) is None:
            return pixels
        # A stored (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


class Video:
    """A video file's frames. If it is damaged, they are those that can be read, and then `VideoError` is raised."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.stat()
        try:
            # A playlist that poses as a video must not reach the network.
            self._container = av.open(f"file:{path}", options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise VideoError(f"{path}: not a video in a known format, or its index is missing or damaged") from error
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise VideoError(f"{path}: holds no video")
        self._stream, self.rate = stream, Fraction(float(stream.average_rate or stream.guessed_rate or 25))
        self._aspect = Fraction(str(stream.sample_aspect_ratio)) if stream.sample_aspect_ratio else Fraction(1)
        if not 1 / MAX_ASPECT <= self._aspect <= MAX_ASPECT:
            raise VideoError(f"{path}: its header is damaged, since it gives pixels an aspect ratio of {self._aspect}")

    def __iter__(self) -> Iterator[Frame]:
        faults, start, time = 0, None, -1 / float(self.rate)
        with self._container:
            for frame in self._decoded():
                faults += frame is None or frame.is_corrupt
                if frame is not None:
                    start = frame.time if start is None else start
                    time = time + 1 / float(self.rate) if frame.time is None or start is None else frame.time - start
                    yield Frame(time, frame, self._aspect)
        if faults or time < 0:
            raise VideoError(
                f"{self.path}: the video is damaged or cut off; what could be read ends at {max(time, 0):.2f} s"
            )

    def _decoded(self) -> Iterator[av.VideoFrame | None]:
        """Frames, and None for each fault."""
        container, stream = self._container, self._stream
        packets, reached = 0, 0.0
        try:
            for packet in container.demux():
                if packet.pts is not None and packet.time_base:
                    reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is stream and packet.size:
                    packets += 1
                    yield from self._frames(packet)
        except av.FFmpegError:
            yield None
        yield from self._frames(None)
        # The count of frames may overstate, since it includes those that an edit hides. The length does not.
        if packets != stream.frames and reached < (container.duration or 0) / av.time_base - CUT_SHORT:
            yield None

    def _frames(self, packet: av.Packet | None) -> Iterator[av.VideoFrame | None]:
        try:
            yield from self._stream.decode(packet)
            if packet is not None and packet.is_corrupt:
                yield None
        except av.FFmpegError:
            yield None


class VideoWriter:
    """Writes RGB frames at their own times, without sound. They all take the size of the first."""

    def __init__(self, path: Path, rate: Fraction) -> None:
        if path.suffix.lower() not in CODECS:
            raise ValueError(f"{path}: a video's name must end in one of {', '.join(CODECS)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(f"file:{path}", "w")
        rate = 1 / (1 / rate.limit_denominator(1001)).limit_denominator(MAX_TICKS)
        stream = self._container.add_stream(CODECS[path.suffix.lower()], rate)
        assert isinstance(stream, av.VideoStream)
        self._stream, self._last = stream, -1

    def write(self, pixels: np.ndarray, time: float) -> None:
        stream, codec = self._stream, self._stream.cctx
        if self._last < 0:
            # Players need even sides.
            codec.height, codec.width = (side + side % 2 for side in pixels.shape[:2])
            if codec.name == "libx264":
                codec.time_base, codec.options = TICK, {"preset": "veryfast"}
            else:
                codec.time_base, codec.bit_rate = 1 / codec.framerate, 8 * pixels.size
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
        frame.time_base = codec.time_base
        frame.pts = self._last = max(round(time / frame.time_base), self._last + 1)
        self._container.mux(stream.encode(frame))

    def close(self) -> None:
        if self._last >= 0:
            self._container.mux(self._stream.encode())
        self._container.close()

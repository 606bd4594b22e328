"""Keeping OpenCV on the calling thread."""

# OpenCV shares a larger result among threads of its own, which heed no limit of torch's and do not survive a fork.
BAND_PIXELS = 90_000


def bands(height: int, width: int) -> list[tuple[int, int]]:
    """The first and the end row of each part of a result that one call should make."""
    if height * width <= BAND_PIXELS:
        return [(0, height)]
    rows = max(1, BAND_PIXELS // width)
    return [(top, min(top + rows, height)) for top in range(0, height, rows)]

"""Reading the four pixels round each of many places."""

from torch import Tensor

from ftalign.backend.compiling import is_tracing
from ftalign.kernels.primitives import materialise, take


def four_neighbours(pixels: Tensor, upper: Tensor, lower: Tensor) -> list[Tensor]:
    """As floats, the (T,) uint8 `pixels` at and after each of the int32 places `upper`, and then those of `lower`."""
    if not is_tracing() or pixels.device.type != "cpu":
        return [take(values, places).float() for places in (upper, lower) for values in (pixels, pixels[1:])]
    # Vector code would gather each byte through memory. Flat places and int16 get a plain loop of their own instead,
    # which reads a pair at once and is several times quicker.
    pairs = pixels.as_strided((pixels.shape[0] - 1, 2), (1, 1))

    def pair(places: Tensor) -> Tensor:
        safe = materialise(places.clamp(0, pairs.shape[0] - 1)).flatten()
        left, right = pairs[safe.long() & 0x7FFFFFFF].short().unbind(1)  # The mask shows that none is negative.
        return (left | (right << 8)).int()

    words = materialise((pair(upper) & 0xFFFF) | (pair(lower) << 16)).view(upper.shape)
    return [((words >> bits) & 255).float() for bits in (0, 8, 16, 24)]

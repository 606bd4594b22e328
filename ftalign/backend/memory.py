"""Telling that memory has run out, and remembering at what size."""

from dataclasses import dataclass
from math import inf

NO_ROOM = "does not fit in the free memory"
# torch on a CPU and on a GPU, oneDNN, C++ and OpenCV. Only the second has an exception type of its own.
_SIGNS = ("DefaultCPUAllocator", "OutOfMemoryError", "could not create a primitive", "bad_alloc", "Insufficient memory")
# Work of more than this share of a size that failed is split without a try.
SAFE_SHARE = 0.7
# After this many such splits, twice the size is tried, since the memory may have been freed.
PATIENCE = 32


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(sign in repr(error) for sign in _SIGNS)


@dataclass
class Room:
    """The most work that is expected to fit. Threads may race for it, at the cost of one more try."""

    most: float = inf
    refusals: int = 0

    def failed(self, size: int) -> None:
        self.most, self.refusals = min(self.most, SAFE_SHARE * size), 0

    def admits(self, size: int) -> bool:
        if size > self.most:
            self.refusals += 1
            if self.refusals > PATIENCE:
                self.most, self.refusals = 2 * self.most, 0
        return size <= self.most

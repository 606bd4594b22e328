"""Telling that memory has run out."""

NO_ROOM = "does not fit in the free memory"
# torch on a CPU and on a GPU, oneDNN, C++ and OpenCV. Only the second has an exception type of its own.
_SIGNS = ("DefaultCPUAllocator", "OutOfMemoryError", "could not create a primitive", "bad_alloc", "Insufficient memory")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(sign in repr(error) for sign in _SIGNS)

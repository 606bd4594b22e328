"""Progress bars."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(hidden: bool = False, **options: Any) -> tqdm:
    """A bar that shows in a terminal or a notebook, and not in a log file."""
    return tqdm(disable=hidden or (False if "ipykernel" in sys.modules else None), **options)

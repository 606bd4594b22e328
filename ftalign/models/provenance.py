"""Where weights came from."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Provenance:
    """The training `data` in words, the `terms` that come with it, and the training `settings`."""

    data: str
    terms: str
    settings: dict[str, Any]

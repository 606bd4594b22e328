"""JSON and YAML as label files hold them."""

import json
from pathlib import Path
from typing import Any

from ftalign.data.tables import read_text

MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


def cause_of(error: Exception) -> str:
    return f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)


def parse_json(text: str) -> Any:
    """With its keys in lower case."""
    return json.loads(text, object_pairs_hook=lambda pairs: {key.lower(): value for key, value in pairs})


def read_yaml(path: Path) -> dict[str, Any]:
    """Keys are in lower case. Every value is text, so that a point called `on` or `01` keeps its name."""
    import yaml

    try:
        return {key.lower(): value for key, value in yaml.load(read_text(path), yaml.BaseLoader).items()}
    except (yaml.YAMLError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path}: not YAML of keys and values: {' '.join(str(error).split())}") from None

"""Arrays in an .npz file, with what describes them as JSON in its entry `about`."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.formats.output import StrPath, atomic_path


def save_arrays(path: StrPath, about: Mapping[str, Any], arrays: Mapping[str, NDArray]) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, about=json.dumps(about), **arrays)


def load_arrays(path: StrPath) -> tuple[dict[str, Any], dict[str, NDArray]] | None:
    """None if the file is absent, or damaged as zip's checksums show."""
    try:
        with Path(path).open("rb") as file:
            arrays = dict(np.load(file))
        return json.loads(str(arrays.pop("about"))), arrays
    except (OSError, EOFError, KeyError, ValueError, TypeError, zipfile.BadZipFile):
        return None

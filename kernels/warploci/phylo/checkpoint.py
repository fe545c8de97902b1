"""Saving an analysis so that it goes on, after a kill or with a higher limit, as if it had not stopped."""

import hashlib
import json
import logging
import time
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from warploci.formats.output import StrPath
from warploci.formats.saved_arrays import load_arrays, save_arrays
from warploci.phylo.problem import Problem

logger = logging.getLogger(__name__)

VERSION = 1
SAVE_SECONDS = 30.0
_LEAST_SAMPLING_A_SAVE = 20  # times as long as saving takes


class Saved(NamedTuple):
    counters: dict[str, int]
    arrays: dict[str, NDArray]


def analysis_key(problem: Problem, *settings: Any) -> str:
    """Changes with the data, the models and the `settings`."""
    digest = hashlib.sha256(json.dumps([problem.taxa, settings]).encode())
    for patterns, model, sites, _ in problem.partitions:
        digest.update(json.dumps([model.text.upper(), sites, sorted(patterns.left_out)]).encode())
        for array in (
            patterns.codes,
            patterns.counts,
            *(matrix.exchangeabilities for matrix in model.matrices),
        ):
            digest.update(array.tobytes())
        for matrix in model.matrices:
            digest.update(matrix.frequencies.round(10).tobytes())
    return digest.hexdigest()


class Checkpoint:
    """With no path, it saves and finds nothing."""

    def __init__(self, path: StrPath | None, key: str) -> None:
        self._path, self._key, self._due = path, key, time.monotonic() + SAVE_SECONDS

    def load(self) -> Saved | None:
        if self._path is None or not Path(self._path).exists():
            return None
        if (stored := load_arrays(self._path)) is None:
            logger.warning("%s is damaged, so the analysis starts afresh", self._path)
            return None
        about, arrays = stored
        if (about["version"], about["key"]) != (VERSION, self._key):
            logger.info("%s is of other data or settings, so the analysis starts afresh", self._path)
            return None
        return Saved(about["counters"], arrays)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, saved: Saved) -> None:
        started = time.monotonic()
        if self._path is not None:
            about = {"version": VERSION, "key": self._key, "counters": saved.counters}
            save_arrays(self._path, about, saved.arrays)
        self._due = time.monotonic() + max(
            SAVE_SECONDS, _LEAST_SAMPLING_A_SAVE * (time.monotonic() - started)
        )

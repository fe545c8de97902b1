"""Relationship matrices in GCTA's binary format: the lower triangle in float32, row by row."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.text import open_text


def write_grm(prefix: StrPath, samples: Sequence[str] | NDArray, matrix: NDArray, markers: int) -> None:
    """Write `prefix`.grm.bin, .grm.N.bin and .grm.id. A sample's ID serves as its family ID too."""
    with (
        atomic_path(f"{prefix}.grm.bin") as values_path,
        atomic_path(f"{prefix}.grm.N.bin") as counts_path,
        atomic_path(f"{prefix}.grm.id") as ids_path,
        values_path.open("wb") as values,
        counts_path.open("wb") as counts,
    ):
        ids_path.write_text("".join(f"{sample}\t{sample}\n" for sample in samples), encoding="utf-8")
        marker_counts = np.full(len(matrix), markers, "<f4")
        for n, row in enumerate(matrix, 1):
            values.write(row[:n].astype("<f4").data)
            counts.write(marker_counts[:n].data)


def read_grm(prefix: StrPath) -> tuple[NDArray[np.object_], NDArray[np.float64]]:
    """The sample IDs and the full symmetric matrix."""
    with open_text(f"{prefix}.grm.id") as file:
        samples = np.array([line.rstrip("\n").split("\t")[-1] for line in file if line.strip()], object)
    size, path = len(samples), Path(f"{prefix}.grm.bin")
    if path.stat().st_size != 2 * size * (size + 1):
        raise InputError(path, f"does not hold a matrix of {size} samples", "Make it again with its .grm.id.")
    matrix = np.empty((size, size))
    with path.open("rb") as file:
        for n in range(size):
            matrix[n, : n + 1] = matrix[: n + 1, n] = np.frombuffer(file.read(4 * n + 4), "<f4")
    return samples, matrix

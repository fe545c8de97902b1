"""Relationship matrices in GCTA's binary format: the lower triangle in float32, row by row."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from warploci.errors import InputError
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.text import open_text


def _write_counts(path: Path, samples: int, markers: int) -> None:
    counts, total = np.full(1 << 18, markers, "<f4"), samples * (samples + 1) // 2
    with path.open("wb") as file:
        file.writelines(counts[: total - start].data for start in range(0, total, len(counts)))


@contextmanager
def grm_writer(
    prefix: StrPath, samples: Sequence[str] | NDArray, markers: int
) -> Iterator[Callable[[NDArray], None]]:
    """Write `prefix`.grm.bin, .grm.N.bin and .grm.id. A sample's ID serves as its family ID too.

    Yields a function that takes the matrix's next rows, cut off after the last one's diagonal.
    """
    with (
        atomic_path(f"{prefix}.grm.bin") as values_path,
        atomic_path(f"{prefix}.grm.N.bin") as counts_path,
        atomic_path(f"{prefix}.grm.id") as ids_path,
        values_path.open("wb") as values,
        ThreadPoolExecutor(1) as meanwhile,
    ):
        ids_path.write_text("".join(f"{sample}\t{sample}\n" for sample in samples), encoding="utf-8")
        counts = meanwhile.submit(_write_counts, counts_path, len(samples), markers)

        def write(rows: NDArray) -> None:
            lengths = enumerate(rows, rows.shape[1] - len(rows) + 1)
            values.writelines(np.ascontiguousarray(row[:length], "<f4").data for length, row in lengths)

        yield write
        counts.result()


def write_grm(prefix: StrPath, samples: Sequence[str] | NDArray, matrix: NDArray, markers: int) -> None:
    """Write a whole matrix."""
    with grm_writer(prefix, samples, markers) as write:
        write(matrix)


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

"""Relationship matrices in GCTA's binary format: the lower triangle in float32, row by row."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device
from warploci.errors import InputError
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.text import open_text

_ROWS_AT_ONCE = 256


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


def read_grm_samples(prefix: StrPath) -> NDArray[np.object_]:
    with open_text(f"{prefix}.grm.id") as file:
        return np.array([line.rstrip("\n").split("\t")[-1] for line in file if line.strip()], object)


def read_grm(prefix: StrPath, size: int, device: Device) -> Any:
    """The full symmetric matrix of so many samples, in float64 on `device`."""
    path = Path(f"{prefix}.grm.bin")
    if path.stat().st_size != 2 * size * (size + 1):
        raise InputError(path, f"does not hold a matrix of {size} samples", "Make it again with its .grm.id.")
    matrix = device.xp.empty((size, size))
    with path.open("rb") as file:
        for start in range(0, size, _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, size)
            rows = np.zeros((stop - start, stop), "<f4")
            for length, row in enumerate(rows, start + 1):
                file.readinto(row[:length].data)
            rows[:, start:] += np.tril(rows[:, start:], -1).T
            part = device.upload(rows)
            matrix[start:stop, :stop], matrix[:start, start:stop] = part, part[:, :start].T
    return matrix

"""The genomic relationship matrix: VanRaden (2008), J Dairy Sci 91:4414."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.pipeline import Progress, map_batches
from warploci.device.products import RightFactor, padded_depth, transposed
from warploci.device.select import Device, download, use
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.genotypes.blocks import Block, CallBlock, read_block
from warploci.genotypes.packed import COPIES, add_rows

_WEIGHT_BITS = 30  # of the smallest weight: entries near zero are then right to six digits too


def marker_weights(block: Block, scaled: bool) -> Any:
    """1, or 1 / 2p(1-p). A marker that does not vary adds nothing."""
    xp, variance = block.device.xp, block.mean * (1 - block.mean / 2)
    return xp.where(variance > 0, 1 / xp.maximum(variance, 1e-30), 0.0) if scaled else xp.ones(len(block))


def require_memory(genotypes: Genotypes, matrices: float, device: Device, remedy: str) -> None:
    """Refuse, before any work, `matrices` float64 matrices of samples by samples that would not fit."""
    needed, free = 8 * matrices * genotypes.shape[1] ** 2, device.free_bytes()
    if needed > free:
        problem = (
            f"{genotypes.shape[1]:,} samples need {needed / 1e9:.0f} GB, and the {device.name} has "
            f"{free / 1e9:.0f} GB free"
        )
        raise InputError(genotypes.source, problem, remedy)


def for_row_tiles(compute: Callable[[slice], None], samples: int, device: Device) -> None:
    """Cover a lower triangle by tiles of rows, the longest first."""
    height = 2048 if device.is_gpu else 240
    tiles = [slice(start, min(start + height, samples)) for start in range(0, samples, height)][::-1]
    for _ in map_batches(compute, tiles, device, label="Tiles", workers=1 if device.is_gpu else None):
        pass


def marker_batches(genotypes: Genotypes, device: Device, label: str) -> Iterator[Block]:
    """Blocks that are deep enough for the products of samples with samples to run at full speed."""
    count, samples = genotypes.shape
    size = 256 * int(np.clip((1 << (22 if device.is_gpu else 17)) // samples, 8, 64))
    progress = Progress(label, count)
    for start in range(0, count, size):
        block = read_block(genotypes, slice(start, start + size), device)
        yield block
        progress.advance(len(block))


def _weight_digits(weights: NDArray) -> tuple[list[tuple[float, NDArray[np.int8]]], NDArray]:
    """Signed base-127 digits with their place values, and the weights that they spell.

    A digit times a call fits in int8.
    """
    digits, rest, place = [], weights.copy(), weights.max() / 63
    tolerance = weights[weights > 0].min(initial=np.inf) * 2.0**-_WEIGHT_BITS
    while np.abs(rest).max() > tolerance:
        digit = np.clip(np.rint(rest / place), -63, 63)
        digits.append((place, digit.astype(np.int8)))
        rest, place = rest - place * digit, place / 127
    return digits, weights - rest


def _add_lower(half: Any, rows: slice, products: Any, scale: float) -> None:
    half[rows, : rows.start] += scale * products[:, : rows.start]
    half[rows, rows] += scale / 2 * products[:, rows]


def _add_calls(half: Any, block: CallBlock, weights: NDArray) -> None:
    """Add half of A'WA, where A holds the calls as they are and the marker's mean where one is missing."""
    device, copies = block.device, block.decode(COPIES, padded_depth(len(block)))
    left = device.xp.ascontiguousarray(transposed(copies, device))
    digits, weights = _weight_digits(weights) if (weights != 1).any() else ([(1.0, None)], weights)
    for place, digit in digits:
        scaled = left
        if digit is not None:
            scaled = left.view(np.int8) * device.upload(np.pad(digit, (0, len(copies) - len(block))))
        right = RightFactor(scaled, device)

        def add_tile(rows: slice, right: RightFactor = right, place: float = place) -> None:
            _add_lower(half, rows, right.products(left[rows], rows.stop), place)

        for_row_tiles(add_tile, block.samples, device)
    if block.missing_total:
        _add_missing(half, block, copies, weights)


def _add_missing(half: NDArray, block: CallBlock, copies: NDArray, weights: NDArray) -> None:
    """The few rows that the imputed means add, in strips of columns that stay in cache."""
    markers, samples = block.missing_places
    by_sample = np.argsort(samples, kind="stable")
    markers, samples = markers[by_sample], samples[by_sample]
    mean, scale = block.mean, block.mean * weights

    def add_strip(start: int) -> None:
        columns = slice(start, min(start + 64, block.samples))
        values = copies[: len(block), columns] * scale[:, None]
        inside = slice(*np.searchsorted(samples, np.array([columns.start, columns.stop], np.int32)))
        values[markers[inside], samples[inside] - start] = (scale * mean / 2)[markers[inside]]
        sums = np.zeros((block.samples, values.shape[1]))
        add_rows(samples, markers, values, sums)
        half[:, columns] += sums

    for _ in map_batches(add_strip, range(0, block.samples, 64), block.device, label="Missing calls"):
        pass


def _add_floats(half: Any, block: Block, weights: Any) -> None:
    scaled = block.dense() * (weights**0.5)[:, None]
    for_row_tiles(
        lambda rows: _add_lower(half, rows, scaled[:, rows].T @ scaled[:, : rows.stop], 1.0),
        block.samples,
        block.device,
    )


def relationship_sum(genotypes: Genotypes, scaled: bool, device: Device, round_weights: bool = True) -> Any:
    """The sum over the markers, not yet divided by their number, on the device."""
    half = device.xp.zeros((genotypes.shape[1],) * 2)
    for block in marker_batches(genotypes, device, "Relationship matrix"):
        weights = marker_weights(block, scaled)
        most_missing = 0 if device.is_gpu else 0.2 * len(block) * block.samples
        if round_weights and isinstance(block, CallBlock) and block.missing_total <= most_missing:
            _add_calls(half, block, download(weights))
        else:
            _add_floats(half, block, weights)
    # Centring the whole matrix centres every marker.
    means = half.mean(axis=0) + half.mean(axis=1)
    means -= means.mean() / 2

    def finish(rows: slice) -> None:
        lower = half[rows, : rows.stop] + half[: rows.stop, rows].T - (means[rows, None] + means[: rows.stop])
        half[rows, : rows.stop], half[: rows.stop, rows] = lower, lower.T

    for_row_tiles(finish, len(half), device)
    return half


def relationship_matrix(
    genotypes: Genotypes, kind: str = "centered", *, device: str | Device = "auto", threads: int | None = None
) -> NDArray[np.float64]:
    """ZZ' / markers, of shape (samples, samples). A missing call counts as the marker's mean.

    `kind` is "centered" (Z = g - 2p, as GEMMA) or "scaled" (also over sqrt(2p(1-p)), as PLINK and GCTA).
    """
    if kind not in ("centered", "scaled"):
        raise ValueError(f"kind must be 'centered' or 'scaled', not {kind!r}")
    markers, samples = genotypes.shape
    with use(device, threads, cpu_seconds=markers * samples**2 / 3e11) as chosen:
        require_memory(genotypes, 1.2, chosen, "Run on a machine with more memory, or on fewer samples.")
        matrix = download(relationship_sum(genotypes, kind == "scaled", chosen))
    matrix /= markers
    return matrix

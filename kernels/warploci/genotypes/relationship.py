"""The genomic relationship matrix: VanRaden (2008), J Dairy Sci 91:4414."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.dot import PANEL_COLUMNS
from warploci.device.pipeline import Progress, map_batches
from warploci.device.products import RightFactor, padded_depth, transposed
from warploci.device.select import Device, download, use
from warploci.device.simd import aligned_zeros
from warploci.errors import InputError
from warploci.formats.genotypes import Genotypes
from warploci.formats.grm import grm_writer
from warploci.formats.output import StrPath
from warploci.formats.packing import CODE_DOSAGES
from warploci.genotypes.blocks import Block, CallBlock, read_block
from warploci.genotypes.costs import Shape, of_relationship
from warploci.genotypes.packed import COPIES, Coding, decode
from warploci.genotypes.pattern_tables import PatternTables
from warploci.genotypes.sample_products import MISSING_CODE, STRIP, add_imputed, add_lower, lay_out
from warploci.genotypes.weights import Term, integer_terms

_MOST_MISSING = 0.04  # beyond this share of the calls, tables are quicker than integers and corrections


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
    height = 2048 if device.is_gpu else 192
    tiles = [slice(start, min(start + height, samples)) for start in range(0, samples, height)][::-1]
    for _ in map_batches(compute, tiles, device, label="Tiles", workers=1 if device.is_gpu else None):
        pass


def marker_batches(genotypes: Genotypes, device: Device, label: str) -> Iterator[Block]:
    """Blocks that are deep enough for the products of samples with samples to run at full speed."""
    count, samples = genotypes.shape
    size = 256 * int(
        np.clip((1 << (22 if device.is_gpu else 18)) // samples, 16, 64 if device.is_gpu else 32)
    )
    size = size if genotypes.hard_calls else size // 4
    progress = Progress(label, count)
    for start in range(0, count, size):
        block = read_block(genotypes, slice(start, start + size), device)
        yield block
        progress.advance(len(block))


def _add_lower(half: Any, rows: slice, products: Any, scale: float) -> None:
    half[rows, : rows.start] += scale * products[:, : rows.start]
    half[rows, rows] += scale / 2 * products[:, rows]


def _add_term_on_card(half: Any, block: CallBlock, term: Term) -> None:
    device, depth = block.device, padded_depth(len(term.markers))
    copies = decode(block.packed[device.upload(term.markers)], COPIES, device, depth)
    copies = transposed(copies, device).view(np.int8)
    left, right = (copies * device.upload(np.pad(x, (0, depth - len(x)))) for x in (term.left, term.right))
    factor = RightFactor(right, device)
    for_row_tiles(
        lambda rows: _add_lower(half, rows, factor.products(left[rows], rows.stop), term.place),
        len(half),
        device,
    )


def _add_calls(half: NDArray, block: CallBlock, room: NDArray[np.uint32]) -> None:
    """Add half of G'G, where G holds the calls, with 0 for a missing one. `room` is for the factor."""
    depth, words = padded_depth(len(block)), block.packed.view(np.uint32)
    shape = (16 * words.shape[1] // PANEL_COLUMNS, depth // 4, PANEL_COLUMNS)
    panels, tables = room[: np.prod(shape)].reshape(shape), np.zeros((depth, 4), np.int8)
    tables[: len(words)] = 2, 0, 1, 0
    lay_out(words, tables.view(np.uint32)[:, 0], np.arange(0, 32, 2, dtype=np.uint32), panels)
    factor = RightFactor.from_panels(panels.view(np.int32), block.device)

    def add_tile(rows: slice) -> None:
        own = panels[rows.start // PANEL_COLUMNS : -(-rows.stop // PANEL_COLUMNS)].view(np.int32)
        left = own.transpose(0, 2, 1).reshape(-1, depth // 4)[: rows.stop - rows.start]
        add_lower(factor.products(left, rows.stop, trim=False), rows.start, half)

    for_row_tiles(add_tile, len(half), block.device)


def _add_by_tables(half: NDArray, block: CallBlock, values: NDArray) -> None:
    """`values` are those of each marker's four codes."""
    tables = PatternTables(block.packed, values, block.samples)
    for compute, count, step in (
        (tables.number, tables.sets, 16),
        (partial(tables.add_columns, half=half), block.samples, 64),
    ):
        parts = [slice(start, min(start + step, count)) for start in range(0, count, step)]
        for _ in map_batches(compute, parts, block.device, label="Tables"):
            pass


def _add_missing(half: NDArray, block: CallBlock) -> None:
    """The few rows that the imputed means add, in strips of columns that stay in cache."""
    markers, samples = block.missing_places
    markers = markers[np.argsort(samples.astype(np.min_scalar_type(block.samples)), kind="stable")]
    starts = np.append(0, np.cumsum(np.bincount(samples, minlength=block.samples)))
    scale, middle = block.mean, block.mean / 2

    def add_strip(start: int) -> None:
        packed = np.ascontiguousarray(block.packed[:, start // 4 : (start + STRIP) // 4])
        sums, target = np.empty((block.samples, STRIP)), half[:, start : start + STRIP]
        add_imputed(
            decode(packed, Coding(MISSING_CODE, 1, 2), block.device), starts, markers, scale, middle, sums
        )
        target += sums[:, : target.shape[1]]

    for _ in map_batches(add_strip, range(0, block.samples, STRIP), block.device, label="Missing calls"):
        pass


def _add_floats(half: Any, block: Block, scaled: Any) -> None:
    for_row_tiles(
        lambda rows: _add_lower(half, rows, scaled[:, rows].T @ scaled[:, : rows.stop], 1.0),
        block.samples,
        block.device,
    )


class _HalfSum:
    """The sum over the markers is `half` plus its transpose, centred."""

    def __init__(
        self, genotypes: Genotypes, scaled: bool, device: Device, round_weights: bool = True
    ) -> None:
        self.half, room = device.xp.zeros((genotypes.shape[1],) * 2), np.zeros(0, np.uint32)
        for block in marker_batches(genotypes, device, "Relationship matrix"):
            weights = marker_weights(block, scaled)
            if not isinstance(block, CallBlock) or (
                device.is_gpu and (block.missing_total or not round_weights)
            ):
                _add_floats(self.half, block, block.dense() * (weights**0.5)[:, None])
            elif device.is_gpu:
                for term in integer_terms(download(weights)):
                    _add_term_on_card(self.half, block, term)
            elif scaled or block.missing_total > _MOST_MISSING * len(block) * block.samples:
                values = np.nan_to_num(CODE_DOSAGES - block.mean[:, None]) * np.sqrt(weights)[:, None]
                _add_by_tables(self.half, block, values)
            else:
                if not room.size:  # once, as fresh memory is slow
                    room = aligned_zeros(padded_depth(len(block)) * block.packed.shape[1], np.uint32)
                _add_calls(self.half, block, room)
                if block.missing_total:
                    _add_missing(self.half, block)
        # Centring the whole matrix centres every marker.
        self._means = self.half.mean(axis=0) + self.half.mean(axis=1)
        self._means -= self._means.mean() / 2

    def lower(self, rows: slice) -> Any:
        """These rows of the sum, as far as the last one's diagonal."""
        lower = self.half[rows, : rows.stop] + self.half[: rows.stop, rows].T
        lower -= self._means[rows, None]
        lower -= self._means[: rows.stop]
        return lower


def relationship_sum(genotypes: Genotypes, scaled: bool, device: Device, round_weights: bool = True) -> Any:
    """The sum over the markers, not yet divided by their number, on the device."""
    summed = _HalfSum(genotypes, scaled, device, round_weights)

    def finish(rows: slice) -> None:
        lower = summed.lower(rows)
        summed.half[rows, : rows.stop], summed.half[: rows.stop, rows] = lower, lower.T

    for_row_tiles(finish, len(summed.half), device)
    return summed.half


def dominance_sum(genotypes: Genotypes, device: Device) -> Any:
    """The same for the part of each marker's heterozygosity that its dosage does not explain.

    In Hardy-Weinberg proportions that is -2p^2, 2pq and -2q^2: Vitezica et al. (2013), Genetics 195:1223.
    """
    xp, half = device.xp, device.xp.zeros((genotypes.shape[1],) * 2)
    for stored in marker_batches(genotypes, device, "Dominance matrix"):
        block = stored.hard_calls()
        ones, mean = block.counts[:, 1:2], block.mean[:, None]
        dosages = device.upload(CODE_DOSAGES, np.float64)
        slope = ones * (1 - mean) / xp.maximum(block.sum_of_squares[:, None], 1e-30)
        values = (dosages == 1) - ones / xp.maximum(block.called[:, None], 1) - slope * (dosages - mean)
        values = xp.where(xp.isnan(values), 0.0, values)
        if device.is_gpu:
            codes = 3 - block.decode(Coding(2, 1, 3))[:, : block.samples]
            _add_floats(half, block, xp.take_along_axis(values, codes.astype(np.int32), 1))
        else:
            _add_by_tables(half, block, values)
    return half + half.T


@contextmanager
def _device_for(
    genotypes: Genotypes, kind: str, device: str | Device, threads: int | None
) -> Iterator[Device]:
    if kind not in ("centered", "scaled"):
        raise ValueError(f"kind must be 'centered' or 'scaled', not {kind!r}")
    markers, samples = genotypes.shape
    with use(
        device, threads, of_relationship(Shape(markers, samples, genotypes.hard_calls), kind).cpu_seconds
    ) as chosen:
        require_memory(genotypes, 1.2, chosen, "Run on a machine with more memory, or on fewer samples.")
        yield chosen


def relationship_matrix(
    genotypes: Genotypes, kind: str = "centered", *, device: str | Device = "auto", threads: int | None = None
) -> NDArray[np.float64]:
    """ZZ' / markers, of shape (samples, samples). A missing call counts as the marker's mean.

    `kind` is "centered" (Z = g - 2p, as GEMMA) or "scaled" (also over sqrt(2p(1-p)), as PLINK and GCTA).
    Only autosomal markers count.
    """
    genotypes = genotypes.autosomal()
    with _device_for(genotypes, kind, device, threads) as chosen:
        matrix = download(relationship_sum(genotypes, kind == "scaled", chosen))
    matrix /= genotypes.shape[0]
    return matrix


def write_relationship_matrix(
    genotypes: Genotypes,
    prefix: StrPath,
    kind: str = "centered",
    *,
    device: str | Device = "auto",
    threads: int | None = None,
) -> None:
    """Write `relationship_matrix` in GCTA's format, a few rows at a time."""
    genotypes = genotypes.autosomal()
    markers, samples = genotypes.shape
    with (
        _device_for(genotypes, kind, device, threads) as chosen,
        grm_writer(prefix, genotypes.samples, markers) as write,
    ):
        summed, height = _HalfSum(genotypes, kind == "scaled", chosen), 128 if chosen.is_gpu else 32

        def finish(start: int) -> NDArray[np.float32]:
            return download(
                (summed.lower(slice(start, min(start + height, samples))) / markers).astype("<f4")
            )

        for rows in map_batches(
            finish, range(0, samples, height), chosen, label="Writing", workers=min(chosen.threads, 4)
        ):
            write(rows)

"""The exact test of a pair: the product term in y ~ covariates + a + b + ab, in float64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import download
from warploci.formats.genotypes import Genotypes
from warploci.formats.packing import pack
from warploci.genotypes.blocks import Block, read_block, row_dots
from warploci.genotypes.packed import LOW_BITS, call_masks
from warploci.scan.hits import TAIL
from warploci.scan.least_squares import Sums, f_tests
from warploci.scan.linear import LinearModel
from warploci.scan.null_models import MixedModel
from warploci.scan.results import Rows, concatenate, finish, take
from warploci.scan.settings import ScanSettings

# A pair rests on its small cells if they hold more than this share of the product's information.
_MOST_FROM_SMALL_CELLS = 0.25


class ExactPairs:
    """For one trait of a model. `genotypes` hold just that model's samples.

    A mixed model keeps the null model's variance ratio.
    """

    def __init__(
        self,
        genotypes: Genotypes,
        model: LinearModel,
        mixed: MixedModel | None,
        trait: int,
        settings: ScanSettings,
    ) -> None:
        self.genotypes, self.model, self.mixed, self.trait, self.settings = (
            genotypes,
            model,
            mixed,
            trait,
            settings,
        )
        self.device = model.device
        self.batch = max(32, (1 << (24 if self.device.is_gpu else 19 if mixed else 16)) // genotypes.shape[1])

    def projected_trait(self) -> NDArray[np.float64]:
        """P y by sample: its product with any marker column is that column's score."""
        residual = (
            self.model.residuals[:, self.trait]
            if self.mixed is None
            else download(self.mixed.projected(self.trait))
        )
        return self.model.by_sample(self.model.multipliers[:, 0] * residual)

    def marker_sums(self, block: Block) -> Sums:
        sums, _ = self.model.marker_sums(block)
        if self.mixed is None:
            return sums.of_trait(self.trait)
        return self.mixed.at_null_ratio(sums, self.mixed.rotate(block), self.trait)

    def _factors(self, first: NDArray, second: NDArray) -> tuple[list[Any], Any, Block, Any]:
        """a, b and their product; the samples to drop; and the block of the distinct markers "
        "with its index."""
        markers, index = np.unique(np.stack([first, second]), return_inverse=True)
        block, index = (
            read_block(self.genotypes, markers, self.device),
            self.device.upload(index.reshape(2, -1)),
        )
        (a, b), absent = block.dense()[index], None
        if self.model.drops_missing and block.missing_total:
            absent = block.absent()[index].any(axis=0)
            a, b = a * ~absent, b * ~absent
        return [a, b, a * b], absent, block, index

    def _sums(self, factors: list[Any], absent: Any, block: Block, index: Any) -> tuple[Sums, Any]:
        sums, records = self.model.dense_sums(factors, absent)
        if self.mixed is None:
            return sums.of_trait(self.trait), records
        single = self.mixed.rotate(block)[:, 0]
        rotated = self.device.xp.stack(
            [single[index[0]], single[index[1]], factors[2] @ self.mixed.rotation.values], axis=1
        )
        return self.mixed.at_null_ratio(sums, rotated, self.trait), records

    def _moments(self, factors: list[Any], absent: Any) -> tuple[Any, ...]:
        a, b, x = factors
        samples = self.device.xp.full(len(a), float(a.shape[1])) - (
            0 if absent is None else absent.sum(axis=1)
        )
        products = [row_dots(*pair, self.device) for pair in ((a, a), (b, b), (a, b), (a, x), (b, x), (x, x))]
        return samples, a.sum(axis=1), b.sum(axis=1), *products

    def describe(self, first: NDArray, second: NDArray) -> tuple[Sums, tuple[Any, ...]]:
        """The model's sums for some pairs, and the plain moments that the screen sees."""
        parts = self._factors(first, second)
        return self._sums(*parts)[0], self._moments(*parts[:2])

    def test(self, first: NDArray, second: NDArray, least_tail: float) -> Rows:
        """The rows of the pairs that reach `least_tail` and pass the filters."""
        parts = []
        for start in range(0, max(len(first), 1), self.batch):
            pair = {
                "marker1": first[start : start + self.batch],
                "marker2": second[start : start + self.batch],
            }
            if not len(first):
                return pair | dict.fromkeys(
                    ("beta", "standard_error", "statistic", "df", TAIL, "n"), np.empty(0)
                )
            sums, records = self._sums(*self._factors(*pair.values()))
            rows = (
                pair
                | take(finish(f_tests(sums, 1, self.device.xp), None, self.device.xp), 0)
                | {"n": download(records)}
            )
            parts.append(take(rows, rows[TAIL] >= least_tail))
        rows = concatenate(parts)
        for name in ("beta", "standard_error"):
            rows[name] /= self.genotypes.unit**2
        step = max(1, (1 << 24) // self.genotypes.shape[1])
        sound = [
            self._passes_filters(rows["marker1"][at : at + step], rows["marker2"][at : at + step])
            for at in range(0, len(rows[TAIL]), step)
        ]
        return take(rows, np.concatenate(sound)) if sound else rows

    def _passes_filters(self, first: NDArray, second: NDArray) -> NDArray[np.bool_]:
        settings = self.settings
        if settings.min_cell_count <= 1 and settings.max_pair_r2 >= 1:
            return np.ones(len(first), bool)
        r2, share = _describe_tables(genotype_tables(self.genotypes, first, second), settings.min_cell_count)
        return (r2 <= settings.max_pair_r2 + 1e-12) & (share <= _MOST_FROM_SMALL_CELLS)


def genotype_tables(genotypes: Genotypes, first: NDArray, second: NDArray) -> NDArray[np.float64]:
    """For each pair, the samples with 0, 1 and 2 copies of each marker. Shape (3, 3, pairs)."""
    markers, index = np.unique(np.stack([first, second]), return_inverse=True)
    stored = genotypes.read(markers)
    words = (stored if genotypes.hard_calls else pack(stored)).view(np.uint64)
    missing, one, two = call_masks(words, LOW_BITS)
    classes = np.stack([LOW_BITS ^ (missing | one | two), one, two])
    a, b = (classes[:, each] for each in index.reshape(2, -1))
    tables = np.bitwise_count(a[:, None] & b).sum(axis=-1, dtype=np.int32).astype(float)
    tables[0, 0] -= 32 * words.shape[1] - genotypes.shape[1]  # the padding
    return tables


def _describe_tables(tables: NDArray, min_cell_count: int) -> tuple[NDArray, NDArray]:
    """The markers' r^2, and the share of the product's information that comes from small cells."""
    root = np.sqrt(tables)
    a, b = np.arange(3.0)[:, None, None] * root, np.arange(3.0)[:, None] * root
    x = a * np.arange(3.0)[:, None]

    def dot(u: NDArray, v: NDArray) -> NDArray:
        return (u * v).sum(axis=(0, 1))

    def without(u: NDArray, v: NDArray) -> NDArray:
        return u - v * (dot(u, v) / np.maximum(dot(v, v), 1e-9))

    a, b, x = (without(each, root) for each in (a, b, x))
    r2 = dot(a, b) ** 2 / np.maximum(dot(a, a) * dot(b, b), 1e-9)
    x = without(without(x, a), without(b, a))
    small = (tables < min_cell_count).astype(float)
    return r2, dot(x * small, x) / np.maximum(dot(x, x), 1e-9)

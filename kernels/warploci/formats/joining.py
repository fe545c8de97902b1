"""One cohort from files that each hold some of its markers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from warploci.errors import InputError, some
from warploci.formats.genotypes import Genotypes, Store


@dataclass(frozen=True)
class ReorderedStore:
    """Sample n is sample order[n] of `store`."""

    store: Store
    order: list[int]

    @property
    def hard_calls(self) -> bool:
        return self.store.hard_calls

    def __len__(self) -> int:
        return len(self.store)

    @cached_property
    def _padded_order(self) -> NDArray[np.uint32]:
        return np.pad(np.array(self.order, np.uint32), (0, -len(self.order) % 4))

    def read(self, rows: NDArray[np.intp], out: NDArray) -> None:
        from warploci.formats.repacking import reorder

        self.store.read(rows, stored := np.empty_like(out))
        if self.hard_calls:
            reorder(stored, self._padded_order, out)
        else:
            np.take(stored, self._padded_order[: len(self.order)], axis=1, out=out)


def _order_in(part: Genotypes, first: Genotypes) -> NDArray[np.intp]:
    if odd := sorted(set(part.samples).symmetric_difference(first.samples)):
        problem = f"does not have the same samples as {first.source}: only one has {some(odd)}"
        raise InputError(
            part.source, problem, "Keep the samples that all files share, as plink2 --keep does."
        )
    if part.unit != first.unit:
        remedy = "Write both in the same coding, or join them into one table."
        raise InputError(part.source, f"is coded differently from {first.source}", remedy)
    return pd.Index(part.samples).get_indexer(pd.Index(first.samples))


def joined(parts: Sequence[Genotypes]) -> Genotypes:
    """The markers of whole files in turn, with the samples in the order of the first."""
    if len(parts) == 1:
        return parts[0]
    first, sex, rows = parts[0], parts[0].sex, []
    stores: list[Store] = []
    for part in parts:
        order = _order_in(part, first)
        if (clash := sex * part.sex[order] == 2).any():
            problem = f"gives {some(first.samples[clash])} another sex than an earlier file does"
            raise InputError(part.source, problem, "Correct one of them.")
        sex, in_order = np.maximum(sex, part.sex[order]), (np.diff(order) > 0).all()
        rows.append(part.rows + sum(map(len, stores)))
        stores += [store if in_order else ReorderedStore(store, order.tolist()) for store in part.stores]
    tables = [part.markers.assign(flagged=part.markers.get("flagged", False)) for part in parts]
    markers = pd.concat(tables, ignore_index=True)
    source = f"{first.source} and {len(parts) - 1} more"
    whole = Genotypes.whole(first.samples, markers, stores, source, first.unit, sex if sex.any() else None)
    return replace(whole, rows=np.concatenate(rows))

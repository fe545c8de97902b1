"""How far a scan has come, which tells the null models that need no fitting again."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from warploci.device.select import Device
from warploci.scan.records import TraitGroup
from warploci.scan.relatedness import is_exact
from warploci.scan.settings import ScanSettings


@dataclass(frozen=True)
class Done:
    """The tests made, for each trait and fold. A fold goes by its first marker.

    Traits that are scanned together go by the last, which also finishes last if they are scanned apart.
    Each marker is tested `times` times.
    """

    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    times: int = 1

    def count(self, trait: str, markers: NDArray[np.intp]) -> int:
        return self.counts.get(trait, {}).get(str(markers[0]), 0)

    def add(self, trait: str, markers: NDArray[np.intp], tests: int) -> None:
        self.counts.setdefault(trait, {})[str(markers[0])] = self.count(trait, markers) + tests

    def has_fold(self, group: TraitGroup, markers: NDArray[np.intp]) -> bool:
        return self.count(group.traits[-1], markers) == self.times * len(markers)

    def has_all(self, group: TraitGroup, markers: int) -> bool:
        return sum(self.counts.get(group.traits[-1], {}).values()) == self.times * markers


def model_forms(groups: Sequence[TraitGroup], settings: ScanSettings, device: Device) -> list[bool]:
    """Which models are exact. That can change with a job's memory, and a scan must not mix the forms."""
    sizes = {len(each) for group in groups for each in (group.samples, group.owner)}
    return [is_exact(size, settings, device) for size in sorted(sizes) if settings.relatedness != "none"]

"""Each sample's calls as two planes of bits, so that two samples are compared 64 markers at a time.

`homozygous` is set for no copy and for two; `low` for no copy and for a missing call, which pads the planes.
"""

import numpy as np
from numpy.typing import NDArray

from warploci.device.jit import kernel
from warploci.device.lanes import popcount
from warploci.device.simd import aligned_zeros
from warploci.device.vectors import lane_count, load, load_as, splat, store

PANEL = 8  # samples whose words lie side by side


@kernel(_nrt=False)
def _spread(eights: NDArray, shifts: NDArray, planes: NDArray) -> None:
    words = planes.shape[1]
    for word in range(words):
        for panel in range(len(planes)):
            for lane in range(0, PANEL, lane_count(planes)):
                low = high = splat(np.uint64(0))
                for marker in range(64 * word, 64 * word + 64):
                    stored = eights[marker, panel] if marker < len(eights) else np.uint16(0x5555)
                    codes = splat(np.uint64(stored)) >> load(shifts, lane)
                    low, high = low + low + (codes & 1), high + high + (codes >> 1 & 1)
                at = (panel * words + word) * 2 * PANEL + lane
                store(planes, at, low ^ high ^ np.uint64(2**64 - 1))
                store(planes, at + PANEL, low)


def bit_planes(packed: NDArray[np.uint8], samples: int, out: NDArray | None = None) -> NDArray[np.uint64]:
    """[sample // PANEL, word, homozygous or low, sample % PANEL]."""
    shape = (-(-samples // PANEL), -(-len(packed) // 64), 2, PANEL)
    planes = aligned_zeros(shape, np.uint64) if out is None else out
    _spread(packed.view(np.uint16), np.arange(0, 2 * PANEL, 2, dtype=np.uint64), planes)
    return planes


def by_sample(planes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """[sample, homozygous or low, word]."""
    return np.ascontiguousarray(planes.transpose(0, 3, 2, 1)).reshape(-1, 2, planes.shape[1])


@kernel(_nrt=False)
def add_agreement(left: NDArray, right: NDArray, out: NDArray) -> None:
    """out[left sample, right sample] += markers where they are like homozygotes, less opposite ones."""
    words, width, zero = left.shape[1], out.shape[1], splat(np.uint64(0))
    for panel in range(len(right)):
        for row in range(0, PANEL * len(left), 4):
            own, k = left[row // PANEL], row % PANEL
            for lane in range(0, PANEL, lane_count(right)):
                b0 = b1 = b2 = b3 = o0 = o1 = o2 = o3 = zero
                for word in range(words):
                    at = (panel * words + word) * 2 * PANEL + lane
                    homozygous, low = load(right, at), load(right, at + PANEL)
                    both = homozygous & own[word, 0, k]
                    b0, o0 = b0 + popcount(both), o0 + popcount(both & (low ^ own[word, 1, k]))
                    both = homozygous & own[word, 0, k + 1]
                    b1, o1 = b1 + popcount(both), o1 + popcount(both & (low ^ own[word, 1, k + 1]))
                    both = homozygous & own[word, 0, k + 2]
                    b2, o2 = b2 + popcount(both), o2 + popcount(both & (low ^ own[word, 1, k + 2]))
                    both = homozygous & own[word, 0, k + 3]
                    b3, o3 = b3 + popcount(both), o3 + popcount(both & (low ^ own[word, 1, k + 3]))
                at = row * width + panel * PANEL + lane
                for _ in range(4):
                    store(out, at, load_as(out, at, np.uint64) + b0 - o0 - o0)
                    at, b0, b1, b2, o0, o1, o2 = at + width, b1, b2, b3, o1, o2, o3


@kernel(_nrt=False)
def add_pair_counts(samples: NDArray, first: NDArray, second: NDArray, counts: NDArray) -> None:
    """Among the markers called in both of a pair: all, heterozygous in the first, in the second and in both,
    and opposite homozygous. `samples` is laid out `by_sample`."""
    for pair in range(len(first)):
        a, b = samples[first[pair]], samples[second[pair]]
        called = in_a = in_b = in_both = opposite = np.uint64(0)
        for word in range(samples.shape[2]):
            both = (a[0, word] | ~a[1, word]) & (b[0, word] | ~b[1, word])
            called += popcount(both)
            in_a += popcount(both & ~a[0, word])
            in_b += popcount(both & ~b[0, word])
            in_both += popcount(both & ~(a[0, word] | b[0, word]))
            opposite += popcount(a[0, word] & b[0, word] & (a[1, word] ^ b[1, word]))
        for n, count in enumerate((called, in_a, in_b, in_both, opposite)):
            counts[pair, n] += count

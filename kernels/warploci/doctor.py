"""What hardware is there, and whether kernels give right answers on it."""

import math

import numpy as np

from warploci import __version__
from warploci.calling.likelihoods import read_likelihoods
from warploci.device import simd
from warploci.device.jit import cache_folder
from warploci.device.products import RightFactor
from warploci.device.select import Device, available_threads, download, find_cards


def _is_right(device: Device) -> bool:
    """A Pair-HMM whose answer is known in closed form, and an integer matrix product."""
    # One base of quality 30 starts anywhere on ACGT and leaves the gap state with chance 0.9.
    likelihood = read_likelihoods([([("A", "?", "N", "N", "+")], ["ACGT"])], device=device)[0][0, 0]
    left, right = np.random.default_rng(0).integers(0, 128, (2, 32, 256), np.int8)
    products = download(RightFactor(device.upload(right), device).products(device.upload(left)))
    return abs(likelihood - math.log10(0.9 / 4)) < 1e-5 and np.array_equal(
        products, left.astype(int) @ right.T
    )


def _check(label: str, device: Device) -> bool:
    try:
        with device.own_stream():
            verdict = "kernels work" if _is_right(device) else "WRONG ANSWERS: please report this"
    except Exception as error:  # whatever stops a kernel is the diagnosis
        verdict = (
            f"KERNELS FAIL ({error}). Reinstall warploci, with the CUDA extra that suits the driver if any"
        )
    print(f"{label}: {verdict}")
    return verdict == "kernels work"


def examine() -> bool:
    """Print the findings. False if a device that is there does not work."""
    print(f"warploci {__version__}\nKernel cache: {cache_folder()}")
    vectors = f"{simd.INSTRUCTION_SET}, {simd.BITS}-bit vectors"
    healthy = _check(f"CPU ({simd.PROCESSOR}, {available_threads()} threads, {vectors})", Device())
    cards, why_none = find_cards()
    for card in range(cards):
        device = Device(1, card)
        healthy &= _check(f"GPU {card} ({device.name}, {device.free_bytes() / 1e9:.0f} GB free)", device)
    if not cards:
        print(f"GPU: none, so everything runs on the CPU. {why_none}")
    return healthy

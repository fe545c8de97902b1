"""Launching the screen on a card: the shapes of its blocks, for Hopper and for all others."""

from math import gcd
from typing import Any

from warploci.device.cuda import CudaKernel
from warploci.device.select import Device, card_properties
from warploci.scan.pairs.bound import (
    DROPS,
    FIELDS,
    LIMITS,
    LOST,
    MISSING,
    screen_calls,
    screen_genotypic,
    screen_product,
)

_PLACES = {"FIELDS": FIELDS, "LIMITS": LIMITS, "DROPS": DROPS, "MISSING": MISSING, "LOST": LOST}
_KINDS = [
    {"PLANES": planes, "GROUPS": groups, "NARROW": narrow, "PRODUCT": product}
    for planes in (2, 3)
    for groups, narrow, product in ((1, 0, 0), (2, 0, 0), (2, 0, 1), (2, 1, 0), (2, 1, 1))
]
_CHUNK = 512  # samples
_BAND = 1536  # markers a whose blocks run together


def _portable(kind: dict[str, int]) -> dict[str, int]:
    """So few sums for each warp that two blocks share a multiprocessor: one counts as the other bounds."""
    shape = {"ROWS": 64, "WARPS_ACROSS": 2, "COLUMN_TILES": 4 if kind["PLANES"] == 2 else 2}
    return kind | _PLACES | shape | {"BLOCKS": 2 if kind["GROUPS"] == 1 or kind["NARROW"] else 1}


def _hopper(kind: dict[str, int]) -> dict[str, int]:
    """The bound needs many warps to hide its latency, so each has few sums."""
    sets = kind["GROUPS"] - kind["NARROW"]
    shape = {"ROWS": 64, "COLUMN_TILES": (12 if kind["PLANES"] == 2 else 4) // sets, "BLOCKS": 2}
    if kind["PLANES"] == 2 and sets == 1:
        shape = {"ROWS": 192, "COLUMN_TILES": 8, "BLOCKS": 1}
    memory = {"STAGES": 4, "SHARED_BYTES": (226 << 10) // shape["BLOCKS"]}
    return kind | _PLACES | shape | memory | {"WARPS_ACROSS": 1}


_CELLS = [screen_calls, screen_genotypic, screen_product]
SCREEN = CudaKernel(__file__, "screen.cu", "screen_pairs", _CELLS, [*map(_portable, _KINDS)], True)
HOPPER_SCREEN = CudaKernel(
    __file__, "screen.cu", "screen_pairs_on_hopper", _CELLS, [*map(_hopper, _KINDS)], True, "sm_90a"
)


def _schedule(kind: dict[str, int], device: Device) -> tuple[CudaKernel, dict[str, int]]:
    card = card_properties(device.card)
    is_hopper = (card["major"], card["minor"]) == (9, 0)
    return (HOPPER_SCREEN, _hopper(kind)) if is_hopper else (SCREEN, _portable(kind))


def launch_screen(
    bits_a: Any, bits_b: Any, split: int, weighted: Any, fields_a: Any, fields_b: Any, limits: Any,
    found: Any, is_product: bool, device: Device,
) -> None:  # fmt: skip
    """Without `weighted`, the chunks of bits before `split` are of cases and the others of controls."""
    (chunks, _, planes), columns, rows = bits_a.shape[:3], fields_a.shape[1], fields_b.shape[1]
    kind = {"PLANES": planes, "GROUPS": 1, "NARROW": 0, "PRODUCT": 0}
    if weighted is None:
        narrow = _CHUNK * split < 1 << 15 and _CHUNK * (chunks - split) < 1 << 16
        kind |= {"GROUPS": 2, "NARROW": int(narrow), "PRODUCT": int(is_product)}
    kernel, variant = _schedule(kind, device)
    band, across = gcd(columns, _BAND), variant["WARPS_ACROSS"]
    kernel.launch(
        (band // (8 * variant["COLUMN_TILES"] * across), rows // variant["ROWS"], columns // band),
        2 * variant["ROWS"] * across,
        bits_a, bits_b, split, chunks, found if weighted is None else weighted, fields_a, fields_b, limits,
        columns, rows, found, len(found) - 1, shared_bytes=variant.get("SHARED_BYTES", 0), **variant,
    )  # fmt: skip

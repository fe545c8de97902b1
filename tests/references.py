"""Helpers for comparing with the answers of established programs."""

import numpy as np

from warploci.formats.plink import read_plink, write_plink


def assert_printed_digits(found, printed, digits=6, own_error=0.0):
    """`found` rounds to what a program printed, or lies within a twentieth of the last digit of doing so."""
    found, printed = np.asarray(found, float), np.asarray(printed, float)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(printed))
    last_digit = 10.0 ** (np.floor(np.log10(np.maximum(np.abs(printed), 1e-300))) - digits + 1)
    off = (np.abs(found - printed) - own_error * np.abs(printed)) / last_digit
    assert not (off > 0.55).any(), (
        f"{(off > 0.55).sum()} of {off.size} differ: {found[off > 0.55][:5]}, not {printed[off > 0.55][:5]}"
    )


def positioned_mice(data, folder):
    """The mice without the markers that have no position, which PLINK leaves out."""
    mice = read_plink(data / "statgen/mouse_hs1940/mouse_hs1940.bed")
    write_plink(folder / "mice.bed", mice.subset(markers=mice.markers["position"].notna().to_numpy()))
    return str(folder / "mice.bed")

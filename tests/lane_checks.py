"""Small kernels, and their checks against NumPy. They run in a fresh process for each instruction set."""

import numpy as np

from warploci.device.denormals import flush_denormals, restore_denormals
from warploci.device.jit import cell, kernel
from warploci.device.lanes import fma, popcount, sqrt, vmax, vmin, where
from warploci.device.products import RightFactor, transposed
from warploci.device.select import Device
from warploci.device.vectors import any_lane, lane_count, lane_sum, load, load_as, store


@cell
def formula(a, b):
    return where(a > b, fma(a, b, 2.0), -a) / sqrt(abs(b) + 1.0), vmax(a, b) - vmin(a, 0.5)


@kernel
def on_floats(x, out):
    total, any_large = 0.0, False
    for at in range(0, 64, lane_count(x)):
        first, second = formula(load(x, at), load(x, 64 + at))
        store(out, at, first)
        total, any_large = total + lane_sum(second), any_large or any_lane(first > 1e3)
    return total, any_large


@kernel
def on_bytes(x, sums, bits):
    for at in range(0, 64, lane_count(x)):
        store(sums, at, load(x, at) + load(x, 64 + at))
    for at in range(0, 64, lane_count(bits)):
        store(bits, at, popcount(load_as(x, at, np.int32) & 255))


@kernel
def halve(x):
    mode = flush_denormals()
    store(x, 0, load(x, 0) * 0.5)
    restore_denormals(mode)


def check():
    random = np.random.default_rng(0)
    for dtype in (np.float32, np.float64):
        x, out = random.normal(size=(2, 64)).astype(dtype), np.empty(64, dtype)
        total, any_large = on_floats(x, out)
        np.testing.assert_allclose(out, formula(*x)[0], rtol=30 * np.finfo(dtype).eps)
        np.testing.assert_allclose(total, formula(*x)[1].sum(), rtol=30 * np.finfo(dtype).eps)
        assert not any_large

    x, sums, bits = (
        random.integers(-128, 128, (2, 64), np.int8),
        np.empty(64, np.int8),
        np.empty(64, np.int32),
    )
    on_bytes(x, sums, bits)
    np.testing.assert_array_equal(sums, x.sum(axis=0, dtype=int).clip(-128, 127))
    np.testing.assert_array_equal(bits, np.bitwise_count(x[0].view(np.uint8)))

    tiny = np.full(16, np.finfo(np.float32).tiny)
    halve(tiny)
    assert tiny[0] == 0 < np.finfo(np.float32).tiny * np.float32(0.5)

    left, right = random.integers(0, 128, (247, 768), np.int8), random.integers(-127, 128, (70, 768), np.int8)
    left[0], right[0] = 127, 127
    np.testing.assert_array_equal(RightFactor(right, Device()).products(left), left.astype(int) @ right.T)
    across = RightFactor(transposed(left[:, :256].repeat(2, axis=0)[:256].copy(), Device()), Device())
    np.testing.assert_array_equal(
        across.products(left[:5, :256]), left[:5, :256].astype(int) @ left[:, :256].repeat(2, axis=0)[:256]
    )

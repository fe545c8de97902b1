import numpy as np
import pytest

from lane_checks import formula, on_floats
from warploci.device.cuda import CudaKernel
from warploci.device.select import download, use
from warploci.device.simd import INSTRUCTION_SET
from warploci.device.trace import device_function

SCHEDULE = """extern "C" __global__ void apply(const REAL* __restrict__ x, int count, REAL* out) {
    REAL unused;
    if (threadIdx.x < count) formula(x[threadIdx.x], x[count + threadIdx.x], out[threadIdx.x], unused);
}"""
FLOATS = np.zeros((2, 64), np.float32)


@pytest.fixture
def apply(tmp_path):
    (tmp_path / "apply.cu").write_text(SCHEDULE)
    return CudaKernel(
        str(tmp_path / "x.py"), "apply.cu", "apply", cells=[formula], variants=[{"REAL": "float"}]
    )


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((FLOATS, 64), TypeError),
        ((FLOATS.astype(float), 64, FLOATS), TypeError),
        ((FLOATS.T, 64, FLOATS), TypeError),
        ((FLOATS.tolist(), 64, FLOATS), TypeError),
        ((FLOATS, 1.5, FLOATS), TypeError),
        ((FLOATS, np.int64(2**31), FLOATS), OverflowError),
    ],
)
def test_wrong_arguments_are_refused(apply, arguments, error):
    with pytest.raises(error):
        apply.checked(apply.parameters({"REAL": "float"}), arguments, np.ndarray)


def test_a_cell_cannot_branch():
    with pytest.raises(TypeError, match="use where"):
        device_function(lambda a, b: a if a > b else b)


@pytest.mark.gpu
@pytest.mark.skipif(INSTRUCTION_SET == "sse", reason="SSE has no fused multiply-add")
def test_a_cell_rounds_alike_on_both_devices(apply):
    x, on_cpu = np.random.default_rng(0).normal(size=(2, 64)).astype(np.float32), np.empty(64, np.float32)
    on_floats(x, on_cpu)
    with use("gpu") as gpu:
        out = gpu.xp.empty(64, np.float32)
        apply.launch(1, 64, gpu.upload(x), 64, out, REAL="float")
        np.testing.assert_array_equal(download(out), on_cpu)
        with pytest.raises(TypeError, match="on the card"):
            apply.launch(1, 64, x, 64, out, REAL="float")

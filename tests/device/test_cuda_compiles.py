"""Every variant of every CUDA kernel compiles for every promised architecture. No card is needed."""

import importlib
import re
from pathlib import Path

import pytest

import warploci
from warploci.device.cuda import COMPILER_OPTIONS, CudaKernel

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="the dev extra brings the CUDA compiler")
PACKAGE = Path(warploci.__file__).parent
ARCHITECTURES = ["sm_75", "sm_80", "sm_90", "sm_100"]


def all_kernels():
    found = {}
    for path in sorted(PACKAGE.rglob("*.py")):
        if "CudaKernel(" in path.read_text():
            module = importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
            found |= {(k.path.name, k.name): k for k in vars(module).values() if isinstance(k, CudaKernel)}
    return found


KERNELS = all_kernels()


def test_every_schedule_is_launched_through_the_launcher():
    declared = {
        (path.name, name)
        for path in PACKAGE.rglob("*.cu")
        for name in re.findall(
            r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", path.read_text()
        )
    }
    assert declared == set(KERNELS)


@pytest.mark.parametrize(
    ("key", "architecture"),
    [
        pytest.param(key, each, id="-".join([*key, each]))
        for key, kernel in KERNELS.items()
        for each in ([kernel.architecture] if kernel.architecture else ARCHITECTURES)
    ],
)
def test_compiles(key, architecture):
    kernel = KERNELS[key]
    options = [option.encode() for option in (*COMPILER_OPTIONS, f"--gpu-architecture={architecture}")]
    for variant in kernel.variants:
        assert kernel.parameters(variant)
        _, program = nvrtc.nvrtcCreateProgram(kernel.source(variant).encode(), key[0].encode(), 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
        nvrtc.nvrtcGetProgramLog(program, log)
        nvrtc.nvrtcDestroyProgram(program)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, f"{variant}: {log.decode()}"

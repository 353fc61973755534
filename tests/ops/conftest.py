from importlib.util import find_spec

import pytest
import torch

from rpvnet_plugin.ops import use_backend

GPU = torch.cuda.is_available()


def has_triton():
    return find_spec("triton") and int(__import__("triton").__version__.split(".")[0]) >= 3


ENGINES = [
    ("torch", "cpu"),
    ("numba", "cpu"),
    pytest.param(("triton", "cuda" if GPU else "cpu"), marks=pytest.mark.gpu),
    pytest.param(
        ("torch", "cuda"),
        marks=[pytest.mark.gpu, pytest.mark.skipif(not GPU, reason="needs a GPU")],
    ),
]


@pytest.fixture(params=ENGINES, ids="-".join)
def device(request):
    """Runs the test on each backend, and gives the device that goes with it."""
    backend, name = request.param
    if backend == "triton" and not has_triton():
        pytest.skip("needs Triton 3")
    torch.manual_seed(0)
    with use_backend(backend), torch.backends.cudnn.flags(allow_tf32=False):
        yield torch.device(name)


@pytest.fixture(params=[torch.float32, torch.bfloat16, torch.float16], ids=str)
def dtype(request, device):
    from rpvnet_plugin.ops import backend_for

    name = backend_for(device).name
    if device.type == "cpu" and request.param == (
        torch.bfloat16 if name == "triton" else torch.float16
    ):
        pytest.skip("Triton's interpreter has no bfloat16, and the CPU paths no float16")
    return request.param


@pytest.fixture
def close(dtype):
    """Asserts equality to within the rounding of `dtype`, relative to the largest value."""
    tolerance = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}[dtype]

    def check(actual, expected):
        scale = expected.abs().max().item() if expected.numel() else 0
        torch.testing.assert_close(
            actual.cpu().double(), expected.cpu().double(), rtol=0, atol=tolerance * scale
        )

    return check

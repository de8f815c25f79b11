"""Two builds of one package on a GPU: whether their results are equal, and how their times compare.

    python -m benchmarks.same_kernels ORDINARY_WHEEL OTHER_WHEEL

This decides whether a recipe may have `shared_ptx`. Both get the same tensors and take turns.
It needs only torch, and calls the compiled module itself, so a wheel of `benchmarks.cold` will do.
"""

import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from zipfile import ZipFile

import torch

from benchmarks.gpu_timing import median_milliseconds

TURNS, CALLS = 25, 20

Call = Callable[[], list[torch.Tensor]]
Cases = Iterator[tuple[str, Call]]


def random(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def flash_attn(module: ModuleType) -> Cases:
    """Only what the sample of `benchmarks.cold` has: fp16, causal, and a head dimension of 64."""
    q, k, v, gradient = (random(4, 4096, 16, 64) for _ in range(4))
    settings = (0.0, 0.125, True, -1, -1, 0.0)  # dropout, scale, causal, the window's ends, softcap

    def forward() -> list[torch.Tensor]:
        return list(module.fwd(q, k, v, None, None, *settings, False, None)[:2])

    output, logsumexp = forward()

    def backward() -> list[torch.Tensor]:
        # In the deterministic mode, since the other adds up dQ in any order.
        inputs = (gradient, q, k, v, output, logsumexp, None, None, None, None)
        return list(module.bwd(*inputs, *settings, True, None, None)[:3])

    yield from {"forward": forward, "backward": backward}.items()


def layer_norm(module: ModuleType) -> Cases:
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        yield from _layer_norm_in(dtype, module)


def _layer_norm_in(dtype: torch.dtype, module: ModuleType) -> Cases:
    x, residual, gradient = (random(65536, 1024, dtype=dtype) for _ in range(3))
    weight, bias = (random(1024, dtype=dtype) for _ in range(2))
    no_scales = (None,) * 4

    def forward() -> list[torch.Tensor]:
        inputs = (x, residual, weight, bias, *no_scales)
        z, total, _, mean, rsigma = module.dropout_add_ln_fwd(*inputs, 0.0, 1e-5, 1.0, 0, None, False, False)
        return [z, total, mean, rsigma]

    _, total, mean, rsigma = forward()

    def backward() -> list[torch.Tensor]:
        inputs = (gradient, None, total, None, None, mean, rsigma, weight, *no_scales)
        return list(module.dropout_add_ln_bwd(*inputs, 0.0, 1.0, 0, True, False)[:4])

    yield from {f"forward, {dtype}": forward, f"backward, {dtype}": backward}.items()


def mamba(module: ModuleType) -> Cases:
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        yield from _mamba_in(dtype, module)


def _mamba_in(dtype: torch.dtype, module: ModuleType) -> Cases:
    u, delta, gradient = (random(8, 1536, 2048, dtype=dtype) for _ in range(3))
    b, c = (random(8, 1, 16, 2048, dtype=dtype) for _ in range(2))
    inputs = (u, delta, -random(1536, 16, dtype=torch.float32).abs(), b, c, None, None, None)

    def forward() -> list[torch.Tensor]:
        return list(module.fwd(*inputs, True))

    _, states = forward()

    def backward() -> list[torch.Tensor]:
        # The gradients after these two are added up in any order.
        return list(module.bwd(*inputs, gradient, states, None, None, True, False)[:2])

    yield from {f"forward, {dtype}": forward, f"backward, {dtype}": backward}.items()


CASES = {"flash_attn_2_cuda": flash_attn, "dropout_layer_norm": layer_norm, "selective_scan_cuda": mamba}


def cases_of(wheel: str, folder: Path) -> dict[str, Call]:
    with ZipFile(wheel) as archive:
        (library,) = (name for name in archive.namelist() if name.endswith(".so"))
        path = archive.extract(library, folder)
    name = Path(library).name.partition(".")[0]
    # Under a name of its own, since pybind11 hands out a module that it has made before.
    specification = importlib.util.spec_from_file_location(f"{folder.name}.{name}", path)
    assert specification
    assert specification.loader
    sys.setdlopenflags(os.RTLD_LAZY)  # a sample refers to the kernels that it lacks
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    torch.manual_seed(0)
    return dict(CASES[name](module))


def main(ordinary_wheel: str, other_wheel: str) -> None:
    print(f"torch {torch.__version__}, {torch.cuda.get_device_name()}")
    with tempfile.TemporaryDirectory() as scratch:
        ordinary, other = (
            cases_of(ordinary_wheel, Path(scratch, "a")),
            cases_of(other_wheel, Path(scratch, "b")),
        )
    for name in ordinary:
        is_equal = all(map(torch.equal, ordinary[name](), other[name]()))
        ordinary_time, other_time = median_milliseconds(ordinary[name], other[name], turns=TURNS, calls=CALLS)
        times = f"{other_time:.3f} ms against {ordinary_time:.3f}, {other_time / ordinary_time - 1:+.1%}"
        print(f"{name:26}{'the same bits' if is_equal else 'OTHER RESULTS':15}{times}")


if __name__ == "__main__":
    main(*sys.argv[1:])

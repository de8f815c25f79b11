"""Every hidden size in the wheel, forward and backward, against plain PyTorch in float64."""

import re
from importlib.metadata import version

import pytest
import torch

# isort: split
import dropout_layer_norm as kernels

ALL_SIZES = [256, 512, 768, 1024, 1280, 1536, 2048, 2560, 3072, 4096, 5120, 6144, 7168, 8192]
TRIMMED = re.search(r"\.hidden([\dx]+)", version("dropout-layer-norm"))
SIZES = [int(size) for size in TRIMMED[1].split("x")] if TRIMMED else ALL_SIZES
TOLERANCE = {torch.float32: 1e-4, torch.float16: 3e-3, torch.bfloat16: 2e-2}
ROWS, EPSILON = 200, 1e-5


def random(dtype, count, *shape):
    return list(torch.randn(count, *shape, device="cuda", dtype=dtype))


def exact(*tensors):
    return [tensor.double().requires_grad_() for tensor in tensors]


def norm(x, gamma, beta, rms):
    x = x if rms else x - x.mean(-1, keepdim=True)
    return x * (x.square().mean(-1, keepdim=True) + EPSILON).rsqrt() * gamma + beta


def dropped(x, mask, p):
    if not p:
        return x
    assert abs(mask.float().mean().item() - (1 - p)) < 0.02
    return x * mask / (1 - p)


def assert_near(ours, references):
    assert len(ours) == len(references)
    for tensor, reference in zip(ours, references):
        assert (tensor.double() - reference).abs().max() <= TOLERANCE[tensor.dtype] * reference.abs().max()


def forward(x, residual, gamma, beta, p, rms=False):
    return kernels.dropout_add_ln_fwd(
        x, residual, gamma, beta, *[None] * 4, p, EPSILON, 1.0, 0, None, False, rms
    )


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("p", "rms", "short_by"), [(0.0, False, 0), (0.25, False, 8), (0.25, True, 0)])
def test_dropout_add_norm(size, dtype, p, rms, short_by):
    torch.manual_seed(0)
    x, residual, upstream = random(dtype, 3, ROWS, size - short_by)
    gamma, beta = random(dtype, 2, size - short_by)

    z, total, mask, mean, rstd = forward(x, residual, gamma, beta, p, rms)
    gradients = kernels.dropout_add_ln_bwd(
        upstream, None, total, None, mask, mean, rstd, gamma, *[None] * 4, p, 1.0, 0, True, rms
    )

    inputs = exact(x, residual, gamma, beta)
    reference = norm(dropped(inputs[0], mask, p) + inputs[1], *inputs[2:], rms)
    assert_near([z, *gradients[:4]], [reference, *torch.autograd.grad(reference, inputs, upstream.double())])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("p", [0.0, 0.25])
def test_parallel_residual(size, dtype, p):
    torch.manual_seed(0)
    x0, x1, residual, up0, up1 = random(dtype, 5, ROWS, size)
    weights = random(dtype, 4, size)

    z0, z1, total, mask0, mask1, mean, rstd = kernels.dropout_add_ln_parallel_residual_fwd(
        x0, x1, residual, *weights, p, EPSILON, None, False, False
    )
    gradients = kernels.dropout_add_ln_parallel_residual_bwd(
        up0, up1, None, total, mask0, mask1, mean, rstd, weights[0], weights[2], p, True, True, False
    )

    inputs = exact(x0, x1, residual, *weights)
    summed = dropped(inputs[0], mask0, p) + dropped(inputs[1], mask1, p) + inputs[2]
    references = [norm(summed, *inputs[3:5], False), norm(summed, *inputs[5:], False)]
    expected = torch.autograd.grad(references, inputs, [up0.double(), up1.double()])
    assert_near([z0, z1, *gradients[:7]], [*references, *expected])


def test_dropout_follows_torchs_generator():
    (x,), (gamma,) = random(torch.float16, 1, ROWS, SIZES[0]), random(torch.float16, 1, SIZES[0])

    def masks(seed):
        torch.manual_seed(seed)
        return [forward(x, None, gamma, None, 0.5)[2] for _ in range(2)]

    (first, second), (again, _), (other, _) = masks(1), masks(1), masks(2)
    assert torch.equal(first, again)
    assert not torch.equal(first, second)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("size", [size for size in ALL_SIZES if size not in SIZES])
def test_a_trimmed_size_is_named(size):
    (x,), (gamma,) = random(torch.float16, 1, ROWS, size), random(torch.float16, 1, size)
    with pytest.raises(RuntimeError, match=f"lacks the kernels for {size}"):
        forward(x, None, gamma, None, 0.0)

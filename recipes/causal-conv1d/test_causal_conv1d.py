"""The convolution in both memory layouts, and its step for decoding, against conv1d in float64."""

import pytest
import torch
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from torch.nn import functional

TOLERANCE = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 2e-2}
CHANNELS = 64

every_dtype = pytest.mark.parametrize("dtype", TOLERANCE)
every_width = pytest.mark.parametrize("width", [2, 3, 4])


def random(dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device="cuda", dtype=dtype) for shape in shapes]


def convolution(x, weight, bias):
    padded = functional.pad(x.double(), (weight.shape[1] - 1, 0))
    return functional.silu(
        functional.conv1d(padded, weight.double()[:, None], bias.double(), groups=CHANNELS)
    )


def assert_near(ours, reference):
    assert (ours.double() - reference.double()).abs().max() <= TOLERANCE[ours.dtype] * reference.abs().max()


@every_dtype
@every_width
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("length", [64, 1133])
def test_forward_and_backward(dtype, width, channels_last, length):
    x, weight, bias = random(dtype, (2, CHANNELS, length), (CHANNELS, width), (CHANNELS,))
    if channels_last:
        x = x.mT.contiguous().mT
    inputs = [each.requires_grad_() for each in (x, weight, bias)]
    ours, reference = causal_conv1d_fn(*inputs, activation="silu"), convolution(*inputs)
    assert_near(ours, reference)
    upstream = torch.randn_like(ours)
    expected = torch.autograd.grad(reference, inputs, upstream.double())
    for gradient, wanted in zip(torch.autograd.grad(ours, inputs, upstream), expected):
        assert_near(gradient, wanted)


@every_dtype
@every_width
def test_one_step_at_a_time(dtype, width):
    x, weight, bias = random(dtype, (2, CHANNELS, 9), (CHANNELS, width), (CHANNELS,))
    state = x.new_zeros(2, CHANNELS, width - 1)
    steps = [causal_conv1d_update(step, state, weight, bias, activation="silu") for step in x.unbind(-1)]
    assert_near(torch.stack(steps, -1), convolution(x, weight, bias))

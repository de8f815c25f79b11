"""The fused products, forward and backward, against plain PyTorch in float64."""

import pytest
import torch
from torch.nn import functional

# isort: split
import fused_dense_lib

TOLERANCE = {torch.float16: 2e-3, torch.bfloat16: 2e-2}
pytestmark = pytest.mark.parametrize("dtype", TOLERANCE)


def random(dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device="cuda", dtype=dtype) for shape in shapes]


def assert_near(ours, reference):
    assert (ours.double() - reference).abs().max() <= TOLERANCE[ours.dtype] * reference.abs().max()


def activation(values, is_gelu):
    return functional.gelu(values, approximate="tanh") if is_gelu else values.relu()


@pytest.mark.parametrize("is_gelu", [True, False])
def test_linear_and_activation_and_their_gradient(dtype, is_gelu):
    x, weight, bias, next_weight, upstream = random(
        dtype, (128, 256), (512, 256), 512, (384, 512), (128, 384)
    )
    weight /= 16

    output, saved = fused_dense_lib.linear_act_forward(x, weight, bias, is_gelu, True, 0)
    d_before, d_bias = fused_dense_lib.bias_act_linear_dgrad_bgrad(next_weight, upstream, saved, is_gelu, 0)

    before = functional.linear(x.double(), weight.double(), bias.double()).requires_grad_()
    reference = activation(before, is_gelu)
    functional.linear(reference, next_weight.double()).backward(upstream.double())
    assert_near(output, reference)
    assert_near(d_before, before.grad)
    assert_near(d_bias, before.grad.sum(0))


def test_gradients_of_weight_and_bias(dtype):
    x, upstream = random(dtype, (128, 256), (128, 512))

    d_weight, d_bias = fused_dense_lib.linear_bias_wgrad(x, upstream, True)

    assert_near(d_weight, upstream.double().T @ x.double())
    assert_near(d_bias, upstream.double().sum(0))

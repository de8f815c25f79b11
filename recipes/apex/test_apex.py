"""The kernels that Megatron-LM calls, against plain PyTorch in float64.

ROCm's older releases lack some of them. The gate has already demanded those that a release has.
"""

import pytest
import torch
from torch.nn import functional

# isort: split
from apex.normalization import FusedLayerNorm
from apex.optimizers import FusedAdam

TOLERANCE = {torch.float32: 1e-4, torch.float16: 5e-3}


def random(dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device="cuda", dtype=dtype) for shape in shapes]


def assert_near(ours, reference):
    assert (ours.double() - reference).abs().max() <= TOLERANCE[ours.dtype] * reference.abs().max()


def assert_normalises(layer, dtype):
    x, upstream = random(dtype, (64, 1024), (64, 1024))
    exact = x.double().requires_grad_()

    output = layer.to("cuda", dtype)(x.requires_grad_())
    output.backward(upstream)

    reference = functional.layer_norm(exact, (1024,))
    reference.backward(upstream.double())
    assert_near(output, reference)
    assert_near(x.grad, exact.grad)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_fused_layer_norm_and_its_gradient(dtype):
    assert_normalises(FusedLayerNorm(1024), dtype)


def test_fast_layer_norm_and_its_gradient():
    pytest.importorskip("fast_layer_norm")
    from apex.contrib.layer_norm import FastLayerNorm

    assert_normalises(FastLayerNorm(1024), torch.float16)


def test_fused_adam_takes_the_steps_of_adamw():
    ours, *gradients = random(torch.float32, 4096, 4096, 4096, 4096)
    reference = ours.double()
    fused = FusedAdam([ours.requires_grad_()], lr=0.1, weight_decay=0.1)
    plain = torch.optim.AdamW([reference.requires_grad_()], lr=0.1, weight_decay=0.1)

    for gradient in gradients:
        ours.grad, reference.grad = gradient, gradient.double()
        fused.step()
        plain.step()

    assert_near(ours, reference)


def test_scaled_softmax_and_its_gradient():
    kernels = pytest.importorskip("scaled_softmax_cuda")
    scores, upstream = random(torch.float16, (2, 4, 128, 128), (2, 4, 128, 128))
    exact = scores.double().requires_grad_()

    output = kernels.forward(scores, 0.5)
    gradient = kernels.backward(upstream.clone(), output, 0.5)  # it writes over its first argument

    reference = (0.5 * exact).softmax(-1)
    reference.backward(upstream.double())
    assert_near(output, reference)
    assert_near(gradient, exact.grad)


def test_weight_gradients_accumulate_in_float32():
    kernels = pytest.importorskip("fused_weight_gradient_mlp_cuda")
    x, upstream = random(torch.float16, (128, 256), (128, 512))
    total = torch.ones(512, 256, device="cuda")

    kernels.wgrad_gemm_accum_fp32(x, upstream, total)

    assert_near(total, 1 + upstream.double().T @ x.double())

"""Each prebuilt op, against its formula in plain PyTorch."""

from pathlib import Path

import deepspeed
import pytest
import torch
from deepspeed.ops import op_builder
from deepspeed.ops.adam import FusedAdam
from deepspeed.ops.lamb import FusedLamb
from deepspeed.ops.lion import FusedLion

RATE, DECAY, STEPS = 1e-2, 0.1, 5


def start_and_gradients():
    torch.manual_seed(0)
    # More values than one block of the kernels takes.
    start, *gradients = torch.randn(1 + STEPS, 70_001, device="cuda").unbind()
    return start, gradients


def trained(optimizer_class, dtype=torch.float32):
    start, gradients = start_and_gradients()
    parameter = torch.nn.Parameter(start.to(dtype, copy=True))
    optimizer = optimizer_class([parameter], lr=RATE, weight_decay=DECAY)
    for gradient in gradients:
        parameter.grad = gradient.to(dtype, copy=True)
        optimizer.step()
    return parameter.detach().float()


@pytest.mark.parametrize("name", ["FusedAdam", "FusedLamb", "FusedLion", "Quantizer"])
def test_nothing_is_compiled_at_first_use(name):
    module = getattr(op_builder, f"{name}Builder")().load()
    assert Path(module.__file__).is_relative_to(Path(deepspeed.__file__).parent)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
def test_adam(dtype, tolerance):
    expected = trained(torch.optim.AdamW)
    torch.testing.assert_close(trained(FusedAdam, dtype), expected, atol=tolerance, rtol=tolerance)


def test_lion():
    (expected, gradients), momentum = start_and_gradients(), 0
    for gradient in gradients:
        expected = expected * (1 - RATE * DECAY) - RATE * (0.9 * momentum + 0.1 * gradient).sign()
        momentum = 0.999 * momentum + 0.001 * gradient
    # Where the sum is nearly zero, rounding may give it the other sign.
    assert ((trained(FusedLion) - expected).abs() > 1e-5).sum() <= 3


def test_lamb():
    (expected, gradients), mean, square = start_and_gradients(), 0, 0
    for step, gradient in enumerate(gradients, 1):
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        update = mean / (square.sqrt() + 1e-8) + DECAY * expected
        corrected_rate = RATE * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        expected = expected - corrected_rate * expected.norm() / update.norm() * update
    torch.testing.assert_close(trained(FusedLamb), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("bits", [4, 8])
def test_quantized_values_come_back_within_one_step(bits):
    torch.manual_seed(0)
    quantizer = op_builder.QuantizerBuilder().load()
    values = torch.randn(16, 1024, device="cuda", dtype=torch.float16)
    packed, scales = quantizer.quantize(values, 16, bits, quantizer.Symmetric)
    assert packed.nbytes == values.numel() * bits // 8
    restored = quantizer.dequantize(packed, scales, 16, bits, quantizer.Symmetric).view_as(values)
    step = values.abs().amax(1, keepdim=True) / 2 ** (bits - 1)
    assert ((restored - values).abs() <= 1.1 * step).all()

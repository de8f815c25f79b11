"""The rotation, forward and backward, against plain PyTorch in float64."""

import pytest
import torch

# isort: split
import rotary_emb

TOLERANCE = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("half", [8, 33, 64])
def test_rotation_and_its_gradient(dtype, half):
    torch.manual_seed(0)
    x1, x2, g1, g2 = torch.randn(4, 3, 50, 6, half, device="cuda", dtype=dtype)
    angle = torch.rand(50, 1, half, device="cuda") * 6.28
    cos, sin = angle.cos().to(dtype), angle.sin().to(dtype)
    y1, y2, d1, d2 = torch.empty(4, *x1.shape, device="cuda", dtype=dtype)

    rotary_emb.apply_rotary(x1, x2, cos, sin, y1, y2, False)
    rotary_emb.apply_rotary(g1, g2, cos, sin, d1, d2, True)

    a, b = x1.double().requires_grad_(), x2.double().requires_grad_()
    outputs = a * cos - b * sin, a * sin + b * cos
    gradients = torch.autograd.grad(outputs, (a, b), (g1.double(), g2.double()))
    for ours, reference in zip((y1, y2, d1, d2), (*outputs, *gradients)):
        torch.testing.assert_close(ours.double(), reference, atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype])

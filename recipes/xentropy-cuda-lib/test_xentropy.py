"""The loss and its gradient against plain PyTorch in float64."""

import pytest
import torch

# isort: split
import xentropy_cuda_lib

TOLERANCE = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("classes", [3, 10, 31, 33, 1024, 50257])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_loss_and_its_gradient(dtype, classes, smoothing):
    torch.manual_seed(0)
    logits = 3 * torch.randn(37, classes, device="cuda", dtype=dtype)
    labels = torch.randint(classes, (37,), device="cuda")
    weights = torch.rand(37, device="cuda")

    losses, log_sum_exp = xentropy_cuda_lib.forward(logits, labels, smoothing)
    gradient = xentropy_cuda_lib.backward(weights, logits, log_sum_exp, labels, smoothing, False)

    exact = logits.double().requires_grad_()
    reference = torch.nn.functional.cross_entropy(exact, labels, reduction="none", label_smoothing=smoothing)
    reference.backward(weights.double())
    torch.testing.assert_close(losses.double(), reference, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(gradient.double(), exact.grad, atol=1e-6, rtol=TOLERANCE[dtype])

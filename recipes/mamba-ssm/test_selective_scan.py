"""The selective scan, forward and backward, against its recurrence in float64."""

import pytest
import torch
from mamba_ssm import selective_scan_fn
from torch.nn import functional


def recurrence(u, delta, a, b, c, d, z):
    step, state, outputs = functional.softplus(delta), 0, []
    for t in range(u.shape[-1]):
        state = torch.exp(step[..., t, None] * a) * state + (step * u)[..., t, None] * b[:, None, :, t]
        outputs.append((state * c[:, None, :, t]).sum(-1))
    return (torch.stack(outputs, -1) + d[:, None] * u) * functional.silu(z)


@pytest.mark.parametrize("length", [64, 333, 2100])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float16, 1e-2), (torch.bfloat16, 4e-2)]
)
def test_forward_and_backward(length, dtype, tolerance):
    torch.manual_seed(0)
    u, delta, z = (torch.randn(2, 8, length, device="cuda", dtype=dtype) for _ in range(3))
    b, c = (torch.randn(2, 16, length, device="cuda", dtype=dtype) for _ in range(2))
    a, d = -0.1 - torch.rand(8, 16, device="cuda"), torch.randn(8, device="cuda")
    inputs = [each.requires_grad_() for each in (u, delta, a, b, c, d, z)]
    ours = selective_scan_fn(*inputs, delta_softplus=True)
    reference, upstream = recurrence(*(each.double() for each in inputs)), torch.randn_like(ours)
    results = ours, *torch.autograd.grad(ours, inputs, upstream)
    expected = reference, *torch.autograd.grad(reference, inputs, upstream.double())
    for result, wanted in zip(results, expected):
        assert (result.double() - wanted.double()).abs().max() <= tolerance * wanted.abs().max()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 4e-2)])
def test_complex_states(dtype, tolerance):
    torch.manual_seed(0)
    u, delta, z = (torch.randn(2, 8, 333, device="cuda", dtype=dtype) for _ in range(3))
    # Each step's b has a real and an imaginary part, side by side. c is the same for all steps.
    b = torch.randn(2, 16, 2 * 333, device="cuda", dtype=dtype)
    a = torch.complex(-0.1 - torch.rand(8, 16), torch.randn(8, 16)).cuda()
    c, d = torch.randn(8, 16, device="cuda", dtype=torch.complex64), torch.randn(8, device="cuda")
    inputs = [each.requires_grad_() for each in (u, delta, a, b, c, d, z)]
    ours = selective_scan_fn(*inputs, delta_softplus=True)

    steps, state, outputs = functional.softplus(delta.double()), 0, []
    b_by_step = torch.view_as_complex(b.double().unflatten(-1, (333, 2)))
    for t in range(333):
        step = steps[..., t, None]
        state = torch.exp(step * a) * state + step * u[..., t, None] * b_by_step[:, None, :, t]
        outputs.append(2 * (state * c).sum(-1).real)
    reference = (torch.stack(outputs, -1) + d[:, None] * u.double()) * functional.silu(z.double())

    upstream = torch.randn_like(ours)
    results = ours, *torch.autograd.grad(ours, inputs, upstream)
    expected = reference, *torch.autograd.grad(reference, inputs, upstream.double())
    for result, wanted in zip(results, expected):
        assert (result - wanted).abs().max() <= tolerance * wanted.abs().max()

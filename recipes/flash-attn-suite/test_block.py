"""A transformer block of flash-attn's layers, which call the extensions, against plain PyTorch in float64."""

import pytest
import torch
from torch.nn import functional

# isort: split
from flash_attn import flash_attn_qkvpacked_func
from flash_attn.ops.fused_dense import fused_dense_func, fused_mlp_func
from flash_attn.ops.layer_norm import dropout_add_layer_norm

WIDTH, HEADS = 256, 2


def fused(x, qkv, bias, gain, shift, up, down):
    attended = flash_attn_qkvpacked_func(
        fused_dense_func(x, qkv, bias).unflatten(2, (3, HEADS, -1)), causal=True
    )
    return fused_mlp_func(dropout_add_layer_norm(attended.flatten(2), x, gain, shift, 0.0, 1e-5), up, down)


def plain(x, qkv, bias, gain, shift, up, down):
    heads = functional.linear(x, qkv, bias).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
    attended = functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2)
    normed = functional.layer_norm(attended.flatten(2) + x, [WIDTH], gain, shift)
    return functional.gelu(normed @ up.T, approximate="tanh") @ down.T


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 5e-3), (torch.bfloat16, 4e-2)])
def test_a_block(dtype, tolerance):
    def random(*shape, scale=1.0):
        return (torch.randn(shape, device="cuda", dtype=dtype) * scale).requires_grad_()

    def matrix(rows, columns):
        return random(rows, columns, scale=columns**-0.5)

    torch.manual_seed(0)
    inputs = [
        random(2, 128, WIDTH),
        matrix(3 * WIDTH, WIDTH),
        random(3 * WIDTH),
        random(WIDTH),
        random(WIDTH),
    ]
    inputs += [matrix(4 * WIDTH, WIDTH), matrix(WIDTH, 4 * WIDTH)]
    ours, reference = fused(*inputs), plain(*(each.double() for each in inputs))
    upstream = torch.randn_like(ours)
    results = ours, *torch.autograd.grad(ours, inputs, upstream)
    expected = reference, *torch.autograd.grad(reference, inputs, upstream.double())
    for result, wanted in zip(results, expected):
        assert (result.double() - wanted.double()).abs().max() <= tolerance * wanted.abs().max()

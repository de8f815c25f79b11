"""Layers that go through the core library, forward and backward, against plain PyTorch in float64."""

import pytest
import torch
from torch.nn import functional

# isort: split
import transformer_engine.pytorch as te
from transformer_engine.common.recipe import DelayedScaling, Format

BFLOAT16, FP8 = 3e-2, 2e-1


def random(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]


def assert_agrees(layer, plain, x, upstream, tolerance):
    exact = x.double().requires_grad_()

    output = layer(x.requires_grad_())
    output.backward(upstream)

    reference = plain(exact)
    reference.backward(upstream.double())
    for ours, theirs in ((output, reference), (x.grad, exact.grad)):
        assert (ours.double() - theirs).abs().max() <= tolerance * theirs.abs().max()


def test_layer_norm_then_linear():
    x, upstream = random((128, 1024), (128, 512))
    layer = te.LayerNormLinear(1024, 512, bias=False, params_dtype=torch.bfloat16)

    def plain(exact):
        return functional.layer_norm(exact, (1024,)) @ layer.weight.double().T

    assert_agrees(layer, plain, x, upstream, BFLOAT16)


@pytest.mark.skipif(torch.cuda.get_device_capability() < (9, 0), reason="FP8 is checked from Hopper on")
def test_linear_in_fp8():
    """Its casts are compiled by NVRTC at run time, which needs CUDA's headers."""
    x, upstream = random((128, 1024), (128, 512))
    layer = te.Linear(1024, 512, bias=False, params_dtype=torch.bfloat16)

    def in_fp8(values):
        with te.fp8_autocast(fp8_recipe=DelayedScaling(fp8_format=Format.E4M3)):
            return layer(values)

    assert_agrees(in_fp8, lambda exact: exact @ layer.weight.double().T, x, upstream, FP8)


def test_causal_attention_with_or_without_flash_attn(monkeypatch):
    # cuDNN's backend depends on the cuDNN that torch brings, not on this wheel.
    monkeypatch.setenv("NVTE_FUSED_ATTN", "0")
    x, upstream = random((3, 128, 2, 4, 64), (128, 2, 256))
    attention = te.DotProductAttention(4, 64, attn_mask_type="causal")

    def plain(exact):
        heads = functional.scaled_dot_product_attention(*exact.permute(0, 2, 3, 1, 4), is_causal=True)
        return heads.permute(2, 0, 1, 3).flatten(2)

    assert_agrees(lambda qkv: attention(*(part.clone() for part in qkv)), plain, x, upstream, BFLOAT16)

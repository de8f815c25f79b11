"""Its layers, forward and backward, against plain PyTorch in float64."""

from importlib.util import find_spec

import pytest
import torch
import transformer_engine.pytorch as te
from torch.nn import functional
from transformer_engine.common.recipe import DelayedScaling


def assert_same_function(ours, reference, inputs, tolerance):
    upstream = torch.randn_like(ours)
    results = ours, *torch.autograd.grad(ours, inputs, upstream)
    expected = reference, *torch.autograd.grad(reference, inputs, upstream.double())
    for result, wanted in zip(results, expected):
        assert (result.double() - wanted.double()).abs().max() <= tolerance * wanted.abs().max()


def random(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)


def in_fp8(enabled):
    if hasattr(te, "autocast"):
        return te.autocast(enabled=enabled, recipe=DelayedScaling())
    return te.fp8_autocast(enabled=enabled, fp8_recipe=DelayedScaling())  # release 1's name


@pytest.mark.parametrize(("fp8", "tolerance"), [(False, 2e-2), (True, 1e-1)])
def test_layer_norm_and_linear(fp8, tolerance):
    if fp8 and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    torch.manual_seed(0)
    layer, x = te.LayerNormLinear(256, 512, params_dtype=torch.bfloat16), random(64, 256)
    with in_fp8(fp8):
        ours = layer(x)
    normed = functional.layer_norm(
        x.double(), [256], layer.layer_norm_weight.double(), layer.layer_norm_bias.double()
    )
    reference = functional.linear(normed, layer.weight.double(), layer.bias.double())
    assert_same_function(ours, reference, [x, layer.weight, layer.layer_norm_weight], tolerance)


def attend_and_compare():
    torch.manual_seed(0)
    inputs = [random(2, 128, 4, 64) for _ in range(3)]
    ours = te.DotProductAttention(4, 64, qkv_format="bshd", attn_mask_type="causal")(*inputs)
    reference = functional.scaled_dot_product_attention(
        *(x.double().transpose(1, 2) for x in inputs), is_causal=True
    )
    assert_same_function(ours, reference.transpose(1, 2).flatten(2), inputs, 2e-2)


def test_attention():
    attend_and_compare()


@pytest.mark.skipif(not find_spec("flash_attn"), reason="flash-attn is not installed")
def test_attention_through_flash_attn(monkeypatch):
    # In release 1, attention is a single module.
    _attention_backends = getattr(te.attention, "dot_product_attention", te.attention)._attention_backends

    monkeypatch.setenv("NVTE_FUSED_ATTN", "0")
    monkeypatch.setenv("NVTE_UNFUSED_ATTN", "0")
    _attention_backends["backend_selection_requires_update"] = True
    attend_and_compare()
    assert _attention_backends["use_flash_attention"]

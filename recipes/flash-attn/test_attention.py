"""Every head dimension in the wheel, forward and backward, against plain PyTorch in float64."""

import re
from importlib.metadata import version

import pytest
import torch

# isort: split
from flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

ALL_SIZES = [32, 64, 96, 128, 192, 256]
if version("flash-attn").startswith("2.7."):
    ALL_SIZES.append(160)
TRIMMED = re.search(r"\.hdim([\dx]+)", version("flash-attn"))
SIZES = [int(size) for size in TRIMMED[1].split("x")] if TRIMMED else ALL_SIZES
TOLERANCE = {torch.float16: 3e-3, torch.bfloat16: 2e-2}

every_size = pytest.mark.parametrize("size", SIZES)
every_dtype = pytest.mark.parametrize("dtype", TOLERANCE)
causal_or_not = pytest.mark.parametrize("causal", [False, True])


def random(dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True) for shape in shapes]


def attention(q, k, v, causal, scale=1.0):
    """Of (batch, position, head, dimension). `scale` multiplies the probabilities, as dropout does."""
    scores = torch.einsum("bqhd,bkhd->bhqk", q.double(), k.double()) / q.shape[-1] ** 0.5
    if causal:
        future = torch.ones_like(scores, dtype=torch.bool).triu(1 + k.shape[1] - q.shape[1])
        scores = scores.masked_fill(future, -torch.inf)
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1) * scale, v.double())


def assert_near(ours, reference):
    assert (ours.double() - reference.double()).abs().max() <= TOLERANCE[ours.dtype] * reference.abs().max()


def assert_same_function(ours, reference, inputs):
    assert_near(ours, reference)
    upstream = torch.randn_like(ours)
    expected = torch.autograd.grad(reference, inputs, upstream.double())
    for gradient, wanted in zip(torch.autograd.grad(ours, inputs, upstream), expected):
        assert_near(gradient, wanted)


@every_size
@every_dtype
@causal_or_not
@pytest.mark.parametrize("length", [113, 256])
def test_attention(size, dtype, causal, length):
    inputs = random(dtype, *[(2, length, 4, size)] * 3)
    assert_same_function(flash_attn_func(*inputs, causal=causal), attention(*inputs, causal), inputs)


@every_size
@every_dtype
@causal_or_not
def test_dropout(size, dtype, causal):
    inputs = random(dtype, *[(2, 256, 4, size)] * 3)
    ours, _, signed = flash_attn_func(*inputs, dropout_p=0.25, causal=causal, return_attn_probs=True)
    kept = ~signed.signbit()  # the kernel marks what it dropped by the sign
    visible = torch.ones_like(kept).tril() if causal else torch.ones_like(kept)
    assert abs(kept[visible].float().mean().item() - 0.75) < 0.01
    assert_same_function(ours, attention(*inputs, causal, kept / 0.75), inputs)


@every_size
@every_dtype
@causal_or_not
def test_variable_length(size, dtype, causal):
    lengths = [7, 130, 64]
    inputs = random(dtype, *[(sum(lengths), 4, size)] * 3)
    bounds = torch.tensor([0, *lengths], device="cuda").cumsum(0).int()
    ours = flash_attn_varlen_func(*inputs, bounds, bounds, max(lengths), max(lengths), causal=causal)
    sequences = zip(*(tensor[None].split(lengths, dim=1) for tensor in inputs))
    assert_same_function(ours, torch.cat([attention(*qkv, causal)[0] for qkv in sequences]), inputs)


@every_size
@every_dtype
@causal_or_not
@torch.no_grad()
def test_kv_cache(size, dtype, causal):
    q, k, v = random(dtype, (2, 3, 4, size), *[(2, 1024, 4, size)] * 2)
    ours = flash_attn_with_kvcache(q, k, v, cache_seqlens=700, causal=causal, num_splits=4)
    assert_near(ours, attention(q, k[:, :700], v[:, :700], causal))


@pytest.mark.parametrize("size", [size for size in ALL_SIZES if size not in SIZES])
def test_a_trimmed_size_is_named(size):
    with pytest.raises(RuntimeError, match=f"lacks the kernels for {size}"):
        flash_attn_func(*random(torch.float16, *[(1, 16, 1, size)] * 3))

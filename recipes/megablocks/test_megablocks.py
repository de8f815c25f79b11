"""The kernels that route tokens, and a whole layer, against plain PyTorch."""

import pytest
import torch
from megablocks import Arguments, dMoE, ops
from torch.nn import functional

EXPERTS = 8


def assignments(dtype=torch.int32):
    torch.manual_seed(0)
    return torch.randint(EXPERTS, (5000,), device="cuda", dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64])
def test_sorting_and_counting(dtype):
    experts = assignments(dtype)
    values, order = ops.sort(experts, 3)
    expected = experts.sort(stable=True)
    assert torch.equal(values, expected.values)
    assert torch.equal(order.long(), expected.indices)
    assert torch.equal(ops.histogram(experts, EXPERTS).long(), experts.bincount())


def test_running_sums():
    counts = assignments()
    assert torch.equal(ops.inclusive_cumsum(counts, 0).long(), counts.cumsum(0))
    assert torch.equal(ops.exclusive_cumsum(counts, 0).long(), counts.cumsum(0) - counts)


def test_replicating():
    counts, values = assignments().bincount(), torch.randn(3, EXPERTS, device="cuda", dtype=torch.float16)
    ours = ops.replicate(values, counts.cumsum(0).int(), int(counts.sum()))
    assert torch.equal(ours, values.repeat_interleave(counts, 1))


def test_a_layer_forward_and_backward():
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "ffn_hidden_size": 256, "moe_num_experts": EXPERTS, "moe_top_k": 2}
    arguments = Arguments(**sizes, mlp_impl="grouped", fp16=False, bf16=True, bias=False, return_bias=False)
    layer = dMoE(arguments).eval()
    tokens = torch.randn(50, 2, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    inputs = [tokens, layer.experts.mlp.w1, layer.experts.mlp.w2]
    ours = layer(tokens).flatten(0, 1)

    _, weights, chosen = layer.router(tokens)
    first, second = (matrix.double().view(EXPERTS, 256, 128) for matrix in inputs[1:])
    hidden = functional.gelu(tokens.double().flatten(0, 1) @ first.mT, approximate="tanh")
    by_expert = (hidden @ second).transpose(0, 1)
    reference = (by_expert.take_along_dim(chosen[..., None], 1) * weights[..., None]).sum(1)

    upstream = torch.randn_like(ours)
    results = ours, *torch.autograd.grad(ours, inputs, upstream)
    expected = reference, *torch.autograd.grad(reference, inputs, upstream.double())
    for result, wanted in zip(results, expected):
        assert (result.double() - wanted.double()).abs().max() <= 3e-2 * wanted.abs().max()

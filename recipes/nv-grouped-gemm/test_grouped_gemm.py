"""The products, the permutation and Sinkhorn's scaling, against plain PyTorch."""

import pytest
import torch
from grouped_gemm import ops

SIZES = [40, 0, 129, 7]


def random(dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True) for shape in shapes]


def assert_same_function(ours, reference, inputs):
    upstream = torch.randn_like(ours)
    results = ours, *torch.autograd.grad(ours, inputs, upstream)
    expected = reference, *torch.autograd.grad(reference, inputs, upstream.double())
    for result, wanted in zip(results, expected):
        assert (result.double() - wanted.double()).abs().max() <= 2e-2 * wanted.abs().max()


@pytest.mark.parametrize("is_transposed", [False, True])
def test_products(is_transposed):
    shape = (len(SIZES), 256, 128) if is_transposed else (len(SIZES), 128, 256)
    inputs = tokens, weights = random(torch.bfloat16, (sum(SIZES), 128), shape)
    ours = ops.gmm(tokens, weights, torch.tensor(SIZES), is_transposed)
    matrices = weights.double().mT if is_transposed else weights.double()
    reference = torch.cat([group @ matrix for group, matrix in zip(tokens.double().split(SIZES), matrices)])
    assert_same_function(ours, reference, inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tokens_go_to_their_experts_and_come_back_weighted(dtype):
    (tokens,), (weights,) = random(dtype, (100, 128)), random(torch.float32, (100, 2))
    experts = torch.rand(100, 8, device="cuda").topk(2).indices.int()
    permuted, rows = ops.permute(tokens, experts)
    order = experts.flatten().argsort(stable=True)
    assert torch.equal(permuted, tokens[order // 2])

    # Each expert multiplies by a number of its own.
    ours = ops.unpermute(permuted * experts.flatten()[order, None], rows, weights)
    reference = tokens.double() * (weights.double() * experts).sum(1, keepdim=True)
    assert_same_function(ours, reference, [tokens, weights])


def test_sinkhorn_evens_out_rows_and_columns():
    torch.manual_seed(0)
    scaled = ops.sinkhorn_kernel(torch.rand(256, 8, device="cuda"), 1e-6)
    for sums in (scaled.sum(0), scaled.sum(1)):
        torch.testing.assert_close(sums, torch.full_like(sums, 1 / len(sums)), atol=0, rtol=1e-2)

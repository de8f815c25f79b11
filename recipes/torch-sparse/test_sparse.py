"""Each of the four kernel files, against the same matrix stored densely."""

import pytest
import torch
from torch_sparse import SparseTensor

SIZE = 70


def pattern():
    """Where the matrix has a value. Each row has at least one."""
    torch.manual_seed(0)
    shifted_diagonal = torch.eye(SIZE, device="cuda").roll(1, 1).bool()
    return (torch.rand(SIZE, SIZE, device="cuda") < 0.2) | shifted_diagonal


def sparse(dense, is_stored):
    row, column = is_stored.nonzero().T.contiguous()
    return SparseTensor(row=row, col=column, value=dense[is_stored], sparse_sizes=(SIZE, SIZE))


def product(dense, is_stored, other, how):
    terms, is_term = dense.double()[..., None] * other.double(), is_stored[..., None]
    if how == "max":
        return terms.masked_fill(~is_term, -torch.inf).amax(1)
    total = (terms * is_term).sum(1)
    return total / is_term.sum(1) if how == "mean" else total


@pytest.mark.parametrize("how", ["sum", "mean", "max"])
@pytest.mark.parametrize("columns", [5, 64])
def test_a_product_forward_and_backward(how, columns):
    is_stored = pattern()
    inputs = dense, other = [torch.randn(SIZE, n, device="cuda", requires_grad=True) for n in (SIZE, columns)]
    ours, reference = sparse(dense, is_stored).matmul(other, how), product(dense, is_stored, other, how)
    upstream = torch.randn_like(ours)
    results = ours, *torch.autograd.grad(ours, inputs, upstream)
    expected = reference.float(), *torch.autograd.grad(reference, inputs, upstream.double())
    torch.testing.assert_close(results, expected, atol=1e-4, rtol=1e-4)


def test_rows_are_converted_both_ways():
    is_stored = pattern()
    starts, column, _ = sparse(is_stored.float(), is_stored).csr()
    assert torch.equal(starts.diff(), is_stored.sum(1))
    row, _, _ = SparseTensor(rowptr=starts, col=column, sparse_sizes=(SIZE, SIZE)).coo()
    assert torch.equal(row, is_stored.nonzero()[:, 0])


def test_the_diagonal_is_filled():
    is_stored = pattern()
    dense = torch.randn(SIZE, SIZE, device="cuda") * is_stored
    assert torch.equal(sparse(dense, is_stored).fill_diag(7).to_dense(), dense.clone().fill_diagonal_(7))


def test_a_random_walk_follows_edges():
    is_stored, starts = pattern(), torch.arange(SIZE, device="cuda")
    walks = sparse(is_stored.float(), is_stored).random_walk(starts, 6)
    assert torch.equal(walks[:, 0], starts)
    assert is_stored[walks[:, :-1], walks[:, 1:]].all()

"""Each reduction in its three forms, forward and backward, against scatter_reduce in float64."""

import pytest
import torch
from torch_scatter import gather_coo, gather_csr, scatter, segment_coo, segment_csr

GROUPS, ROWS = 37, 1000
IN_TORCH = {"sum": "sum", "mean": "mean", "min": "amin", "max": "amax"}


def grouped_rows():
    """Values, the group of each row in ascending order, and the row at which each group starts."""
    torch.manual_seed(0)
    values = torch.randn(ROWS, 24, device="cuda", requires_grad=True)
    groups = torch.randint(GROUPS, (ROWS,), device="cuda").sort().values
    return values, groups, torch.searchsorted(groups, torch.arange(GROUPS + 1, device="cuda"))


def reduced(values, groups, how):
    start = values.new_zeros(GROUPS, 24, dtype=torch.float64)
    return start.scatter_reduce(
        0, groups[:, None].expand_as(values), values.double(), how, include_self=False
    )


@pytest.mark.parametrize("how", IN_TORCH)
@pytest.mark.parametrize("form", ["scatter", "coo", "csr"])
def test_reductions(form, how):
    values, groups, starts = grouped_rows()
    if form == "scatter":
        groups = groups[torch.randperm(ROWS, device="cuda")]
        ours = scatter(values, groups, dim=0, dim_size=GROUPS, reduce=how)
    elif form == "coo":
        ours = segment_coo(values, groups, dim_size=GROUPS, reduce=how)
    else:
        ours = segment_csr(values, starts, reduce=how)
    reference, upstream = reduced(values, groups, IN_TORCH[how]), torch.randn_like(ours)
    torch.testing.assert_close(ours, reference.float(), atol=1e-4, rtol=1e-4)
    expected = torch.autograd.grad(reference, values, upstream.double())
    torch.testing.assert_close(torch.autograd.grad(ours, values, upstream), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int64])
def test_other_types(dtype):
    values, groups, starts = grouped_rows()
    values = (values.detach() * 10).to(dtype)
    expected = reduced(values, groups, "amax").to(dtype)
    assert torch.equal(scatter(values, groups, dim=0, dim_size=GROUPS, reduce="max"), expected)
    assert torch.equal(segment_csr(values, starts, reduce="max"), expected)


def test_gathering():
    _, groups, starts = grouped_rows()
    values = torch.randn(GROUPS, 24, device="cuda")
    assert torch.equal(gather_coo(values, groups), values[groups])
    assert torch.equal(gather_csr(values, starts), values[groups])

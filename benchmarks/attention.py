"""The installed flash-attn, forward and backward, beside PyTorch's own flash backend. It needs a GPU.

    python -m benchmarks.attention [HEAD_DIMENSION...]

Both get the same bf16 tensors and take turns. A time is the median of the turns, from CUDA events.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import torch
from flash_attn import flash_attn_func
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.gpu_timing import median_milliseconds
from benchmarks.sampling import build_of

BATCH, LENGTH, HEADS = 4, 4096, 16
TURNS, CALLS = 15, 10

Call = Callable[[], object]


def pytorchs(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        by_head = (each.transpose(1, 2) for each in (q, k, v))
        return torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=causal).transpose(1, 2)


def side_by_side(ours: Call, theirs: Call) -> str:
    our_time, their_time = median_milliseconds(ours, theirs, turns=TURNS, calls=CALLS)
    return f"{our_time:6.2f} ms against {their_time:6.2f}, {their_time / our_time:.2f}x as fast"


def compare(size: int, causal: bool) -> str:
    shape = BATCH, LENGTH, HEADS, size
    q, k, v, gradient = (
        torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(4)
    )
    forward = [partial(attend, q, k, v, causal=causal) for attend in (flash_attn_func, pytorchs)]
    backward = [
        partial(torch.autograd.grad, call(), (q, k, v), gradient, retain_graph=True) for call in forward
    ]
    for ours, theirs in (forward, backward):
        torch.testing.assert_close(ours(), theirs(), atol=0.03, rtol=0.02)
    return f"forward {side_by_side(*forward)}; backward {side_by_side(*backward)}"


def main() -> None:
    torch.manual_seed(0)
    print(f"flash-attn {version('flash-attn')}, torch {torch.__version__}, {torch.cuda.get_device_name()}")
    trim = build_of("flash-attn").release.trim
    assert trim
    for size in map(int, sys.argv[1:] or trim.sizes):
        for causal in (False, True):
            print(f"{size:3} {'causal' if causal else 'full':6} {compare(size, causal)}")


if __name__ == "__main__":
    main()

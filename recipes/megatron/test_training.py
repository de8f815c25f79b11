"""A small GPT of Megatron-Core's learns, with TransformerEngine's layers and flash-attn's kernels."""

import os
import re

os.environ.update(NVTE_FLASH_ATTN="1", NVTE_FUSED_ATTN="0", NVTE_UNFUSED_ATTN="0")

import pytest
import torch
from megatron.core import parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_with_transformer_engine_spec
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.enums import AttnBackend
from transformer_engine.pytorch.optimizers import FusedAdam

WORDS, LENGTH, STEPS = 256, 128, 60


def counting(batch):
    """Each sequence counts up from a random word, so the next can be learnt."""
    starts = torch.randint(WORDS, (batch, 1), device="cuda")
    words = (starts + torch.arange(LENGTH + 1, device="cuda")) % WORDS
    return words[:, :-1], words[:, 1:]


@pytest.fixture(scope="module", autouse=True)
def one_gpu():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()


def gpt(fp8):
    torch.manual_seed(0)
    model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=2,
        hidden_size=512,
        num_attention_heads=4,
        bf16=True,
        params_dtype=torch.bfloat16,
        fp8="hybrid" if fp8 else None,
        apply_rope_fusion=True,
        attention_backend=AttnBackend.flash,
    )
    layers = get_gpt_layer_with_transformer_engine_spec()
    return GPTModel(config, layers, WORDS, LENGTH, position_embedding_type="rope").cuda().bfloat16()


@pytest.mark.parametrize("fp8", [False, True])
def test_the_loss_falls_and_flash_attn_does_the_attention(fp8):
    if fp8 and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    model = gpt(fp8)
    optimizer, losses = FusedAdam(model.parameters(), 1e-3), []
    positions = torch.arange(LENGTH, device="cuda").expand(16, -1)

    def step():
        words, following = counting(16)
        loss = model(words, positions, None, labels=following).float().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    for _ in range(STEPS - 1):
        step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
    kernels = {event.name for event in profile.events()}
    # PyTorch's own copy of flash-attn's kernels is in the namespace pytorch_flash.
    ours = [kernel for kernel in kernels if re.search(r"\b(flash|transformer_engine)::", kernel)]
    print(f"loss from {losses[0]:.3f} to {losses[-1]:.3f}")
    print(*sorted({re.search(r"(\w+)[<(]", kernel)[1] for kernel in ours}))
    assert losses[-1] < losses[0] / 4
    for wanted in ("flash_fwd_kernel", "flash_bwd_dq_dk_dv", "ln_fwd", "ln_bwd", "fused_rope", "AdamFunctor"):
        assert any(wanted in kernel for kernel in ours), wanted
    assert any("fp8_e4m3" in kernel for kernel in kernels) == fp8

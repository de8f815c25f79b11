"""A small GPT of Megatron-Core's learns, with TransformerEngine's layers and flash-attn's kernels."""

import os

os.environ.update(NVTE_FLASH_ATTN="1", NVTE_FUSED_ATTN="0", NVTE_UNFUSED_ATTN="0")

import torch
from megatron.core import parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_with_transformer_engine_spec
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.enums import AttnBackend

WORDS, LENGTH, STEPS = 256, 128, 60


def counting(batch):
    """Each sequence counts up from a random word, so the next can be learnt."""
    starts = torch.randint(WORDS, (batch, 1), device="cuda")
    words = (starts + torch.arange(LENGTH + 1, device="cuda")) % WORDS
    return words[:, :-1], words[:, 1:]


def test_the_loss_falls_and_flash_attn_does_the_attention():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    torch.manual_seed(0)
    model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=2,
        hidden_size=512,
        num_attention_heads=4,
        bf16=True,
        params_dtype=torch.bfloat16,
        attention_backend=AttnBackend.flash,
    )
    model = GPTModel(config, get_gpt_layer_with_transformer_engine_spec(), WORDS, LENGTH).cuda().bfloat16()
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-3), []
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
    print(f"loss from {losses[0]:.3f} to {losses[-1]:.3f}")
    assert losses[-1] < losses[0] / 4
    # PyTorch's own copy of these kernels is in the namespace pytorch_flash.
    for wanted in (" flash::flash_fwd_kernel", " flash::flash_bwd_dq_dk_dv", "transformer_engine::"):
        assert any(wanted in kernel for kernel in kernels), sorted(kernels)

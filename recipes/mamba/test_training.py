"""A small language model of Mamba's layers learns, with the kernels of both wheels."""

import pytest
import torch
from mamba_ssm import MambaLMHeadModel
from mamba_ssm.models.config_mamba import MambaConfig
from torch.nn import functional

WORDS, LENGTH, STEPS, DELAY = 32, 128, 150, 2


@pytest.mark.parametrize(
    ("layer", "kernels"),
    [
        ("Mamba1", ["causal_conv1d_fwd", "causal_conv1d_bwd", "selective_scan_fwd", "selective_scan_bwd"]),
        # Its scan is written in Triton.
        ("Mamba2", ["causal_conv1d_channellast_fwd", "causal_conv1d_channellast_bwd"]),
    ],
)
def test_it_learns_to_repeat_an_earlier_word(layer, kernels):
    torch.manual_seed(0)
    config = MambaConfig(d_model=256, n_layer=2, vocab_size=WORDS, ssm_cfg={"layer": layer})
    model = MambaLMHeadModel(config, device="cuda")
    optimizer, losses = torch.optim.AdamW(model.parameters(), 2e-3), []

    def step():
        # The words are random, so only a model that looks back can do better than chance.
        words = torch.randint(WORDS, (16, LENGTH), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(words).logits[:, DELAY:]
        loss = functional.cross_entropy(logits.float().mT, words[:, :-DELAY])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    for _ in range(STEPS - 1):
        step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
    print(f"{layer}: loss from {losses[0]:.3f} to {losses[-1]:.3f}")
    assert losses[-1] < losses[0] / 10
    launched = {event.name for event in profile.events()}
    for wanted in kernels:
        assert any(wanted in kernel for kernel in launched), wanted

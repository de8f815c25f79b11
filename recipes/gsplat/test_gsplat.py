"""A small scene, rendered and differentiated, against a renderer in plain PyTorch and float64."""

import gsplat
import pytest
import torch
from gsplat import csrc
from gsplat.cuda import _backend
from torch.nn import functional

COUNT, PIXELS, FOCAL_LENGTH = 12, 48, 60.0
# gsplat widens each Gaussian by this many square pixels, and skips it where it is fainter than this.
BLUR, FAINTEST = 0.3, 1 / 255


def scene(channels):
    """In front of a camera at the origin, and so faint that no pixel becomes opaque."""
    torch.manual_seed(0)
    means = torch.rand(COUNT, 3) * torch.tensor([1.6, 1.6, 2]) + torch.tensor([-0.8, -0.8, 3])
    quaternions, scales = torch.randn(COUNT, 4), 0.1 + 0.2 * torch.rand(COUNT, 3)
    opacities, colours = 0.2 + 0.3 * torch.rand(COUNT), torch.rand(COUNT, channels)
    return [each.cuda().requires_grad_() for each in (means, quaternions, scales, opacities, colours)]


def rotated_axes(quaternions):
    """For each Gaussian, the three unit vectors after its rotation, as rows."""
    real, imaginary = functional.normalize(quaternions, dim=-1)[:, None].split([1, 3], -1)
    axes = torch.eye(3).to(quaternions)[None]
    turn = 2 * torch.linalg.cross(imaginary, axes)
    return axes + real * turn + torch.linalg.cross(imaginary, turn)


def render(means, quaternions, scales, opacities, colours):
    identity, depths = torch.eye(2).to(means), means[:, 2:]
    slopes = means[:, :2] / depths
    jacobians = torch.cat([identity.expand(COUNT, 2, 2), -slopes[..., None]], -1) / depths[..., None]
    on_screen = FOCAL_LENGTH * jacobians @ (rotated_axes(quaternions) * scales[..., None]).mT
    precisions = torch.linalg.inv(on_screen @ on_screen.mT + BLUR * identity)

    centres = torch.arange(PIXELS).to(means) + 0.5 - PIXELS / 2
    pixels = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1)
    image, light = 0, 1
    for nearest in depths[:, 0].argsort():
        offsets = pixels - FOCAL_LENGTH * slopes[nearest]
        distances = (offsets @ precisions[nearest] * offsets).sum(-1, keepdim=True)
        alpha = opacities[nearest] * torch.exp(-distances / 2)
        alpha = alpha * (alpha >= FAINTEST)
        image, light = image + light * alpha * colours[nearest], light * (1 - alpha)
    return image


def test_nothing_is_compiled_at_first_use():
    assert _backend._C is csrc


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("channels", [3, 16])
def test_rendering_forward_and_backward(packed, channels):
    inputs = scene(channels)
    camera = torch.tensor([[FOCAL_LENGTH, 0, PIXELS / 2], [0, FOCAL_LENGTH, PIXELS / 2], [0, 0, 1]])
    views, cameras = torch.eye(4)[None].cuda(), camera[None].cuda()
    (ours,), _, _ = gsplat.rasterization(*inputs, views, cameras, PIXELS, PIXELS, packed=packed)
    reference, upstream = render(*(each.double() for each in inputs)), torch.randn_like(ours)
    results = ours, *torch.autograd.grad(ours, inputs, upstream)
    expected = reference, *torch.autograd.grad(reference, inputs, upstream.double())
    for result, wanted in zip(results, expected):
        assert (result - wanted).abs().max() <= 1e-2 * wanted.abs().max()


def test_spherical_harmonics():
    torch.manual_seed(0)
    directions, coefficients = torch.randn(100, 3).cuda(), torch.randn(100, 4, 3).cuda()
    x, y, z = functional.normalize(directions, dim=-1).unbind(-1)
    basis = torch.stack([torch.ones_like(x), -(3**0.5) * y, 3**0.5 * z, -(3**0.5) * x], -1)
    expected = (basis[..., None] * coefficients).sum(1) / (4 * torch.pi) ** 0.5
    torch.testing.assert_close(gsplat.spherical_harmonics(1, directions, coefficients), expected)

"""The operators that detectors use most, against plain PyTorch."""

import torch
from mmcv import ops
from torch.nn import functional


def random(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes]


def assert_same_function(ours, reference, inputs):
    upstream = torch.randn_like(ours)
    results = ours, *torch.autograd.grad(ours, inputs, upstream, retain_graph=True)
    expected = reference, *torch.autograd.grad(reference, inputs, upstream.to(reference))
    for result, wanted in zip(results, expected):
        assert (result - wanted).abs().max() <= 2e-3 * wanted.abs().max()


def boxes(count):
    torch.manual_seed(count)
    corners = 50 * torch.rand(count, 2, device="cuda")
    return torch.cat([corners, corners + 5 + 30 * torch.rand(count, 2, device="cuda")], 1)


def overlaps(some, others):
    starts, ends = some[:, None, :2].maximum(others[:, :2]), some[:, None, 2:].minimum(others[:, 2:])
    common = (ends - starts).clamp(min=0).prod(-1)
    areas, other_areas = ((each[:, 2:] - each[:, :2]).prod(-1) for each in (some, others))
    return common / (areas[:, None] + other_areas - common)


def test_overlaps_of_upright_and_rotated_boxes():
    some, others = boxes(30), boxes(40)
    torch.testing.assert_close(ops.bbox_overlaps(some, others), overlaps(some, others))

    def turned_by_a_right_angle(corners):
        centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
        return torch.cat([centres, sizes.flip(1), torch.full_like(sizes[:, :1], torch.pi / 2)], 1)

    ours = ops.box_iou_rotated(turned_by_a_right_angle(some), turned_by_a_right_angle(others))
    torch.testing.assert_close(ours, overlaps(some, others), atol=1e-3, rtol=0)


def test_non_maximum_suppression():
    candidates, scores = boxes(300), torch.rand(300, device="cuda")
    clashes, kept = overlaps(candidates, candidates) > 0.5, []
    for best in scores.argsort(descending=True).tolist():
        if not clashes[best, kept].any():
            kept.append(best)
    assert ops.nms(candidates, scores, 0.5)[1].tolist() == kept


def test_aligning_a_whole_image_is_average_pooling():
    (image,) = random((1, 5, 12, 12))
    whole = torch.tensor([[0.0, 0, 0, 12, 12]], device="cuda")
    ours = ops.roi_align(image, whole, 6, 1.0, 2, "avg", True)
    assert_same_function(ours, functional.avg_pool2d(image.double(), 2), [image])


def test_deformable_convolutions():
    inputs = image, weight = random((2, 4, 9, 9), (6, 4, 3, 3))
    # Every tap reads one row further down, where the rows below the image are zero.
    offsets = torch.tensor([1.0, 0], device="cuda").repeat(9)[:, None, None].expand(2, 18, 7, 7).contiguous()
    reference = functional.conv2d(functional.pad(image.double(), (0, 0, -1, 1)), weight.double())
    ours = ops.deform_conv2d(image, offsets, weight, 1, 0, 1, 1, 1, False, 2)
    halves = torch.full((2, 9, 7, 7), 0.5, device="cuda")
    modulated = ops.modulated_deform_conv2d(image, offsets, halves, weight, None, 1, 0, 1, 1, 1)
    assert_same_function(torch.stack([ours, modulated]), torch.stack([reference, reference / 2]), inputs)


def test_deformable_attention():
    inputs = values, logits, weights = random((2, 6 * 7, 1, 32), (2, 5, 1, 1, 4, 2), (2, 5, 1, 1, 4))
    shapes, starts = torch.tensor([[6, 7]], device="cuda"), torch.tensor([0], device="cuda")
    attention = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
    ours = attention(values, shapes, starts, logits.sigmoid(), weights, 2)
    image = values.double().view(2, 6, 7, 32).permute(0, 3, 1, 2)
    points = 2 * logits.double().sigmoid().view(2, 5, 4, 2) - 1
    samples = functional.grid_sample(image, points, align_corners=False)
    assert_same_function(ours, (samples * weights.view(2, 1, 5, 4)).sum(-1).mT, inputs)


def test_focal_loss():
    (logits,) = random((50, 7))
    classes = torch.randint(7, (50,), device="cuda")
    is_target, probability = functional.one_hot(classes, 7).bool(), logits.double().sigmoid()
    right = torch.where(is_target, probability, 1 - probability)
    reference = -torch.where(is_target, 0.25, 0.75) * (1 - right) ** 2 * right.log()
    assert_same_function(
        ops.sigmoid_focal_loss(logits, classes, 2.0, 0.25, None, "none"), reference, [logits]
    )


@torch.no_grad()
def test_nearest_points():
    points, centres = random((2, 200, 3), (2, 30, 3))
    expected = torch.cdist(points.double(), centres.double()).topk(5, 1, largest=False).indices
    assert torch.equal(ops.knn(5, points, centres).long(), expected)

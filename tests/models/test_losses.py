import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from mmdet3d.models.losses.lovasz_loss import lovasz_softmax_flat

from rpvnet_plugin.models.losses import PointCrossEntropy, PointLovasz


def example(seed):
    torch.manual_seed(seed)
    labels = torch.randint(6, (60,))  # 5 is ignored
    return torch.randn(60, 5, requires_grad=True), labels.masked_fill(labels == 2, 0)


def same_value_and_gradient(actual, expected, logits):
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(value, logits) for value in (actual, expected))
    )


@given(st.integers(0, 1000))
def test_cross_entropy_equals_torchs(seed):
    (logits, labels), weights = example(seed), torch.rand(5) + 0.1
    expected = F.cross_entropy(logits, labels, weights, ignore_index=5)
    same_value_and_gradient(PointCrossEntropy()(logits, labels, weights), expected, logits)


@given(st.integers(0, 1000))
def test_lovasz_equals_mmdet3ds(seed):
    logits, labels = example(seed)
    expected = lovasz_softmax_flat(logits.softmax(1)[labels < 5], labels[labels < 5])
    same_value_and_gradient(PointLovasz()(logits, labels, torch.ones(5)), expected, logits)

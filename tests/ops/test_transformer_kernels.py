"""Attention and layer normalisation at inference, against their formulas."""

import pytest
import torch
import torch.nn.functional as F

from rpvnet_plugin.ops import Patches, backend_for


@pytest.mark.parametrize(
    "size, keys, heads, depth", [(200, 200, 2, 16), (33, 7, 3, 8), (1, 1, 1, 32), (9, 9, 2, 3)]
)
def test_attention_equals_the_softmax_of_each_patch(device, dtype, close, size, keys, heads, depth):
    members = torch.randperm(2 * size).view(2, size)
    valid = None if keys == size else (torch.arange(size) < keys).expand(2, -1).to(device)
    patches = Patches(members.to(device), members.flatten().argsort().to(device), valid)
    rows = (2 * torch.randn(2 * size, 3 * heads * depth)).to(dtype)
    q, k, v = rows.double()[members].view(2, size, 3, heads, depth).unbind(2)
    weights = (torch.einsum("pihd,pjhd->phij", q, k[:, :keys]) / depth**0.5).softmax(3)
    with torch.no_grad():
        out = backend_for(device).attend(*rows.to(device).chunk(3, dim=1), patches, heads)
    close(out[members], torch.einsum("phij,pjhd->pihd", weights, v[:, :keys]).flatten(2))


@pytest.mark.parametrize("rows, width", [(0, 16), (77, 48), (5, 19)])
def test_layer_norm_equals_torchs(device, dtype, close, rows, width):
    norm, (x, residual) = torch.nn.LayerNorm(width), (torch.randn(2, rows, width) + 3).to(dtype)
    with torch.no_grad():
        expected = (
            F.layer_norm(x.float(), [width], norm.weight.normal_(), norm.bias.normal_()) + residual
        )
        close(
            backend_for(device).layer_norm(x.to(device), norm.to(device), residual.to(device)),
            expected,
        )

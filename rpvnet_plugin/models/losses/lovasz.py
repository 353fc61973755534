import torch
from mmdet3d.registry import MODELS
from torch import Tensor, nn

from ...ops import backend_for


@MODELS.register_module()
class PointLovasz(nn.Module):
    """Lovász-Softmax (Berman et al., 2018): a piecewise linear 1 - IoU of the classes present."""

    name = "loss_lovasz"

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, logits: Tensor, labels: Tensor, class_weights: Tensor) -> Tensor:
        num_classes = logits.shape[1]
        present = labels.bincount(minlength=num_classes)[:num_classes].nonzero()
        truth = labels == present  # (classes, N)
        scores = logits.softmax(1).T.index_select(0, present[:, 0])
        # Ignored points get no error, so they sort last, where they change nothing.
        errors = (truth.float() - scores).abs() * (labels < num_classes)
        with torch.no_grad():
            order = backend_for(errors).argsort(-errors)
            missed, size = truth.gather(1, order).cumsum(1), truth.sum(1, keepdim=True)
            mistakes = torch.arange(1, len(labels) + 1, device=labels.device)
            jaccard = mistakes / (size + mistakes - missed)
            steps = jaccard.diff(dim=1, prepend=jaccard[:, :1] * 0)
            slopes = torch.empty_like(errors).scatter_(1, order, steps)
        return self.loss_weight * (errors * slopes).sum() / max(len(present), 1)

import pytest
import torch
from torch.nn import functional as F

from darknet_py.loss.rules import training_rule
from tests.support import plan_of


@pytest.mark.parametrize(("ending", "factor"), [("[softmax]", 1), ("[softmax] [cost]", 2)])
def test_the_delta_is_cross_entropys_gradient(ending, factor):
    rule = training_rule(plan_of(f"[net] width=1 height=1 channels=5 [empty] {ending}"))
    logits, targets = torch.randn(3, 5, 1, 1, requires_grad=True), torch.rand(3, 5).softmax(1)
    F.cross_entropy(logits.flatten(1), targets, reduction="sum").backward()
    [delta], _ = rule([logits], targets, (1, 1), 0)
    assert torch.allclose(delta, -factor * logits.grad, atol=1e-6)

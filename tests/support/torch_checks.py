"""Comparing what PyTorch computes with and without WebNN."""

import torch
from torch.utils._pytree import tree_leaves

from webnn.testing import relative_error


def compiled(function, *, dynamic=None, **options):
    """Unless a test says otherwise, anything left in PyTorch is an error."""
    options = {"backend": "reference", "fallback": False} | options
    return torch.compile(function, backend="webnn", dynamic=dynamic, options=options)


def assert_same(actual, expected, bound=1e-5):
    """Gives the largest relative error."""
    errors = [0]
    for mine, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if not torch.is_tensor(theirs):
            assert mine == theirs
            continue
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        if theirs.is_floating_point() and theirs.numel():
            errors.append(relative_error(mine.double().numpy(), theirs.double().numpy()))
        else:
            assert torch.equal(mine, theirs)
    assert all(error <= bound for error in errors), errors
    return max(errors)


def randomized(module):
    """In eval mode, with normalizations that do something, as they do after training."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point() and tensor.dim() == 1:
                is_factor = name.endswith(("weight", "running_var"))
                tensor.uniform_(*((0.5, 1.5) if is_factor else (-0.2, 0.2)))
    return module.eval()

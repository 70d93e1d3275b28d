"""PyTorch on WebNN. `torch.compile(model, backend="webnn")` needs no import of this package."""

from webnn_torch._export import export

__all__ = ["export"]

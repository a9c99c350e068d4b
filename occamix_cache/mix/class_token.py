"""Where a vision transformer's class token looks.

Class activation maps of such a model are near chance, because only the class token is trained to
classify. Its attention weights are read from the calls that every implementation makes.
"""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FINE_GRID = 12  # patches along a side
_MULTI_HEAD = inspect.signature(F.multi_head_attention_forward)


class ClassTokenAttention(TorchFunctionMode):
    """While active, collects `(B, tokens)` weights from each attention layer, mean over heads."""

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.tokens = tokens
        self.layers: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.multi_head_attention_forward:
            call = _MULTI_HEAD.bind(*args, **kwargs)
            call.arguments.update(need_weights=True, average_attn_weights=False)
            result: Any = func(*call.args, **call.kwargs)
            self._keep(result[1])
            return result
        result = func(*args, **kwargs)
        if func is F.scaled_dot_product_attention:
            named = dict(zip(("query", "key"), args, strict=False)) | kwargs
            query, key = named["query"], named["key"]
            scale = kwargs.get("scale") or query.shape[-1] ** -0.5
            self._keep((query[..., :1, :] @ key.mT * scale).softmax(-1))
        elif func in (F.softmax, torch.softmax, Tensor.softmax):
            self._keep(result)
        return result

    def map(self, grid: tuple[int, int]) -> Tensor:
        """The mean over layers, `(B, h, w)`, without lone spikes and in cells like a CNN's."""
        weights = torch.stack(self.layers).mean(0)[:, -grid[0] * grid[1] :].unflatten(1, grid)
        if min(grid) < _FINE_GRID:
            return weights
        # Trained ViTs park much of their attention on single patches of background.
        padded = F.pad(weights[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
        medians = padded.unfold(1, 3, 1).unfold(2, 3, 1).flatten(3).sort().values[..., 4]
        # Halving makes top_n cover about as much of the image as it does in the paper.
        return F.adaptive_avg_pool2d(medians, (grid[0] // 2, grid[1] // 2))

    def _keep(self, weights: Tensor) -> None:
        if weights.ndim == 4 and weights.shape[-1] == self.tokens:
            self.layers.append(weights[:, :, 0].float().mean(1))

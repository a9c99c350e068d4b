"""Where a vision transformer's class token looks.

Class activation maps of such a model are near chance, because only the class token is trained to
classify. Its attention weights are read from the calls that every implementation makes.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from .devices import cell_means
from .frozen import tensors_in
from .trace import FunctionWatcher

_FINE_GRID = 12  # patches along a side
_MULTI_HEAD = inspect.signature(F.multi_head_attention_forward)


class NoClassTokenError(LookupError):
    """No attention layer ran over the tokens."""


class ClassTokenAttention(FunctionWatcher):
    """While active, collects `(B, tokens)` weights from each attention layer, mean over heads."""

    def __init__(self) -> None:
        super().__init__()
        self.layers: list[Tensor] = []

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if func is F.multi_head_attention_forward:
            call = _MULTI_HEAD.bind(*args, **kwargs or {})
            call.arguments.update(need_weights=True, average_attn_weights=False)
            args, kwargs = call.args, call.kwargs
        return super().__torch_function__(func, types, args, kwargs)

    def watch(
        self, func: object, args: Sequence[object], kwargs: Mapping[str, object], result: object
    ) -> None:
        if func is F.scaled_dot_product_attention:
            query, key = tensors_in([*args, kwargs.get("query"), kwargs.get("key")])[:2]
            scale = cast(float | None, kwargs.get("scale")) or query.shape[-1] ** -0.5
            weights = (query[..., :1, :] @ key.mT * scale).softmax(-1)
        elif func in (F.multi_head_attention_forward, F.softmax, torch.softmax, Tensor.softmax):
            weights = tensors_in(result)[-1]
        else:
            return
        if weights.ndim == 4:
            self.layers.append(weights[:, :, 0].float().mean(1))

    def map(self, tokens: int, grid: tuple[int, ...]) -> Tensor:
        """The mean over layers, `(B, h, w)`, without lone spikes and in cells like a CNN's."""
        layers = [weights for weights in self.layers if weights.shape[1] == tokens]
        if not layers:
            raise NoClassTokenError
        weights = torch.stack(layers).mean(0)[:, -grid[0] * grid[1] :].unflatten(1, grid)
        if min(grid) < _FINE_GRID:
            return weights
        # Trained ViTs park much of their attention on single patches of background.
        padded = F.pad(weights[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
        medians = padded.unfold(1, 3, 1).unfold(2, 3, 1).flatten(3).sort().values[..., 4]
        # Halving makes top_n cover about as much of the image as it does in the paper.
        return cell_means(medians, (grid[0] // 2, grid[1] // 2))

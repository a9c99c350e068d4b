"""What every mixer shares: the coin, the partners, the pasting and the soft targets."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor, nn

from ..errors import OcCaMixError
from ..validation import whole_number
from .attention import Layer, count_classes, layer_name
from .frozen import Forward, FrozenModel
from .functional import can_read, paste
from .targets import soft_targets

BatchLike = Sequence[Tensor] | Mapping[str, Tensor]
_FIELDS = ("images", "targets", "superpixels")


class Details(NamedTuple):
    """What `mix.details(batch)` returns.

    Attributes:
        images: `(B, C, H, W)`, as `mix(batch)` returns them.
        targets: `(B, classes)`, likewise.
        masks: `(B, H, W)` bool: the pixels of output i that came from `partners[i]`.
        pasted: `(B,)`: their share of the image, which is the partner's weight in the target.
        partners: `(B,)` indices into the batch.
        attention: `(B, h, w)`, of input i. None if the draw needed none.

    Example:
        >>> from occamix_cache import AttentiveCutMix
        >>> mix = AttentiveCutMix(None, top_n=4, p=1, num_classes=2, attention=lambda x: x[:, 0])
        >>> mix.details((torch.rand(2, 3, 4, 4), torch.tensor([0, 1]))).pasted
        tensor([0.2500, 0.2500])
    """

    images: Tensor
    targets: Tensor
    masks: Tensor
    pasted: Tensor
    partners: Tensor
    attention: Tensor | None


class MixerOptions(TypedDict, total=False):
    """The keyword arguments of `Mixer`, for subclasses that pass them on."""

    p: float
    num_classes: int | None
    label_smoothing: float
    generator: torch.Generator | None
    classifier: Layer
    forward: Forward | None


class Mixer:
    """The base of every mixer: `images, soft_targets = mix(batch)`. No input is changed.

    A batch is a `Batch`, a tuple in the same order, or a dict with the same names. Its targets are
    class numbers `(B,)` or `(B, 1)`, probabilities or multi-hot rows `(B, classes)`, or 0 to 1 for
    a model with one logit. A new method overrides `select`.

    Args:
        model: Tells the number of classes, where `num_classes` is not given.
        p: The chance that a batch is mixed.
        num_classes: The width of the soft targets. Default: that of the model's logits.
        label_smoothing: As in `cross_entropy`, applied to the soft targets.
        generator: A CPU generator for every draw. Default: torch's global one.
        classifier: The layer that gives the logits, or its name, in a model with several outputs.
        forward: `forward(images, targets)` runs a model that takes more than images.

    Example:
        >>> class LeftHalf(Mixer):
        ...     needs_superpixels = False
        ...
        ...     def select(self, images, targets, superpixels):
        ...         left = torch.arange(images.shape[3]) < images.shape[3] // 2
        ...         return left.expand_as(images[:, 0]), None
        >>> LeftHalf(num_classes=2, p=1)((torch.rand(2, 3, 8, 8), torch.tensor([0, 1])))[1]
        tensor([[0.5000, 0.5000],
                [0.5000, 0.5000]])
    """

    needs_superpixels = True
    needs_partners = True

    def __init__(
        self,
        model: nn.Module | None = None,
        *,
        p: float = 0.5,
        num_classes: int | None = None,
        label_smoothing: float = 0.0,
        generator: torch.Generator | None = None,
        classifier: Layer = None,
        forward: Forward | None = None,
    ) -> None:
        for name, value in (("p", p), ("label_smoothing", label_smoothing)):
            if not (isinstance(value, Real) and 0 <= value <= 1):
                raise OcCaMixError(f"Expected {name} from 0 to 1, but found {value!r}.")
        if num_classes is not None:
            whole_number("num_classes", num_classes)
        elif model is None and (self.needs_partners or label_smoothing):
            raise OcCaMixError(f"{type(self).__name__} needs the model, or else num_classes=.")
        if generator is not None and generator.device.type != "cpu":
            raise OcCaMixError(f"Expected a CPU generator, but found one on {generator.device}.")
        self.model, self.p, self.num_classes = model, p, num_classes
        self.label_smoothing, self.generator = label_smoothing, generator
        self._frozen = None if model is None else FrozenModel(model, forward)
        self._classifier = (
            layer_name(self._frozen, "classifier", classifier) if self._frozen else None
        )

    def __call__(self, batch: BatchLike) -> tuple[Tensor, Tensor]:
        details = self.details(batch)
        return details.images, details.targets

    @torch.compiler.disable
    def details(
        self, batch: BatchLike, *, partners: Sequence[int] | Tensor | None = None
    ) -> Details:
        """Mix as a call does, coin included, and return the parts too.

        Args:
            batch: As for a call.
            partners: `(B,)` indices into the batch, in place of random ones.
        """
        images, targets, superpixels = self._unpack(batch)
        own = self._soft_targets(images, targets)
        count, _, height, width = images.shape
        coin = self._shared_coin or self.generator
        heads = torch.rand(1, generator=coin, device="cpu").item() < self.p
        partners = self._partners(count, partners).to(images.device, non_blocking=True)
        # Under FSDP even a batch of one takes its pass, which the other ranks are waiting for.
        drawn = heads and self.mix(images, targets, superpixels, partners)
        if not drawn or (count == 1 and self.needs_partners):
            masks = images.new_zeros((count, height, width), dtype=torch.bool)
            return Details(images, own, masks, torch.zeros_like(partners).float(), partners, None)

        mixed, masks, attention = drawn
        pasted = masks.flatten(1).count_nonzero(1) / (height * width)
        soft = own.lerp(own[partners], pasted[:, None]) if self.needs_partners else own
        return Details(mixed, soft, masks, pasted, partners, attention)

    def mix(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None, partners: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The mixed images, the masks of the pixels that were replaced, and any attention."""
        given, attention = self.select(images, targets, superpixels)
        masks = given.index_select(0, partners)
        return paste(images, masks, partners), masks, attention

    def select(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The `(B, H, W)` pixels that each image would give away, and any attention."""
        raise NotImplementedError

    def draw(self, *shape: int) -> Tensor:
        """Uniform numbers in [0, 1), on the CPU."""
        return torch.rand(shape, generator=self.generator, device="cpu")

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self._settings().items())
        return f"{type(self).__name__}({shown})"

    def _settings(self) -> dict[str, object]:
        return {"p": self.p, "num_classes": self.num_classes}

    @cached_property
    def _shared_coin(self) -> torch.Generator | None:
        """A sharded model's pass needs every rank, so they all toss the same coin."""
        is_sharded = self._frozen is not None and self._frozen.is_sharded
        return torch.Generator().manual_seed(0) if is_sharded else None

    def _partners(self, count: int, given: Sequence[int] | Tensor | None) -> Tensor:
        if given is not None:
            partners = torch.as_tensor(given)
            if partners.shape != (count,) or (
                can_read(partners) and not ((partners >= 0) & (partners < count)).all()
            ):
                raise OcCaMixError(f"Expected {count} partners below {count}, but found {given}.")
            return partners.long()
        order = torch.arange(count, device="cpu")
        if not self.needs_partners:
            return order
        # One random cycle: each image gives once, takes once, and never meets itself.
        cycle = torch.randperm(count, generator=self.generator, device="cpu")
        return order.scatter(0, cycle, cycle.roll(1))

    def _soft_targets(self, images: Tensor, targets: Tensor) -> Tensor:
        if self.num_classes is None:
            if self._frozen is None:  # only a mixer that keeps labels gets here
                return targets
            self.num_classes = count_classes(self._frozen, images, targets, self._classifier)
        return soft_targets(
            targets, self.num_classes, self.label_smoothing, optional=not self.needs_partners
        )

    def _unpack(self, batch: BatchLike) -> tuple[Tensor, Tensor, Tensor | None]:
        names = _FIELDS if self.needs_superpixels else _FIELDS[:2]
        parts = []
        if isinstance(batch, Mapping):
            parts = [batch[name] for name in names if name in batch]
        elif isinstance(batch, tuple | list):
            parts = list(batch[: len(names)])
        if len(parts) < len(names):
            found = list(batch) if isinstance(batch, Mapping) else type(batch).__name__
            raise OcCaMixError(
                f"Expected a batch of {', '.join(names)}, as a tuple or as a dict with those keys, "
                f"but found {found}. Wrap the dataset in SuperpixelDataset, and pass the loader's "
                "whole batch: mix(batch)."
            )
        for name, part in zip(names, parts, strict=True):
            _check_is_tensor(name, part)
        images, targets, *maps = parts
        shape = (len(images), *images.shape[2:])
        if (
            images.ndim != 4
            or any(labels.shape != shape for labels in maps)
            or targets.shape[:1] != shape[:1]
            or targets.ndim > 2
        ):
            raise OcCaMixError(
                "Expected images (B, C, H, W), targets (B,) or (B, classes), and superpixels "
                f"(B, H, W), but found {', '.join(str(tuple(part.shape)) for part in parts)}."
            )
        if len({part.device for part in parts}) > 1:
            raise OcCaMixError(
                "Expected the batch on one device. Move all of it: batch.to(device)."
            )
        return images, targets, maps[0] if maps else None


def _check_is_tensor(name: str, part: object) -> None:
    if isinstance(part, Tensor):
        return
    found = type(part).__name__
    if isinstance(part, tuple | list) and part:
        found += f" of {type(part[0]).__name__}"
    raise OcCaMixError(
        f"Expected the batch's {name} as one tensor, but found a {found}. Give the loader "
        "collate_fn=occamix_cache.collate, and have the dataset yield class numbers, not names."
    )

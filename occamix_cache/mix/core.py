"""What every mixer shares: the coin, the partners, the pasting and the soft targets."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import OcCaMixError
from ..validation import whole_number
from .attention import count_classes
from .functional import paste


class Details(NamedTuple):
    images: Tensor  # (B, C, H, W)
    targets: Tensor  # (B, classes)
    masks: Tensor  # (B, H, W) bool: the pixels of output i that came from partners[i]
    pasted: Tensor  # (B,): their share of the image
    partners: Tensor  # (B,)
    attention: Tensor | None  # (B, h, w), of input i; None if the draw needed none


class Mixer:
    """A plain callable: `images, soft_targets = mix(batch)`. Subclasses say which pixels move.

    Args:
        model: Tells the number of classes, where `num_classes` is not given.
        p: The chance that a batch is mixed.
        label_smoothing: As in `cross_entropy`, applied to the soft targets.
        generator: A CPU generator for every draw. Default: torch's global one.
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
    ) -> None:
        for name, value in (("p", p), ("label_smoothing", label_smoothing)):
            if not (isinstance(value, Real) and 0 <= value <= 1):
                raise OcCaMixError(f"Expected {name} from 0 to 1, but found {value!r}.")
        if num_classes is not None:
            whole_number("num_classes", num_classes)
        elif not isinstance(model, nn.Module):
            raise OcCaMixError(f"{type(self).__name__} needs the model, or else num_classes=.")
        if generator is not None and generator.device.type != "cpu":
            raise OcCaMixError(f"Expected a CPU generator, but found one on {generator.device}.")
        self.model, self.p, self.num_classes = model, p, num_classes
        self.label_smoothing, self.generator = label_smoothing, generator

    def __call__(self, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        details = self.details(batch)
        return details.images, details.targets

    @torch.compiler.disable
    def details(self, batch: Sequence[Tensor], *, partners: Any = None) -> Details:
        """Mix as a call does, and return the parts too. `partners` replaces the random ones."""
        images, targets, superpixels = self._unpack(batch)
        own = self._soft(targets, images)
        count, _, height, width = images.shape
        mixing = self.draw(1).item() < self.p and (count > 1 or not self.needs_partners)
        partners = self._partners(count, partners).to(images.device, non_blocking=True)
        if not mixing:
            masks = images.new_zeros((count, height, width), dtype=torch.bool)
            return Details(images, own, masks, own.new_zeros(count), partners, None)

        mixed, masks, attention = self.mix(images, targets, superpixels, partners)
        pasted = masks.flatten(1).count_nonzero(1) / (height * width)
        soft = own.lerp(own[partners], pasted[:, None]) if self.needs_partners else own
        return Details(mixed, soft, masks, pasted, partners, attention)

    def mix(
        self, images: Tensor, targets: Tensor, superpixels: Any, partners: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The mixed images, the masks of the pixels that were replaced, and any attention."""
        given, attention = self.select(images, targets, superpixels)
        masks = given.index_select(0, partners)
        return paste(images, masks, partners), masks, attention

    def select(
        self, images: Tensor, targets: Tensor, superpixels: Any
    ) -> tuple[Tensor, Tensor | None]:
        """The `(B, H, W)` pixels that each image would give away, and any attention."""
        raise NotImplementedError

    def draw(self, *shape: int) -> Tensor:
        """Uniform numbers in [0, 1), on the CPU."""
        return torch.rand(shape, generator=self.generator, device="cpu")

    def _partners(self, count: int, given: Any) -> Tensor:
        if given is not None:
            partners = torch.as_tensor(given)
            if partners.shape != (count,) or (
                partners.is_cpu and not ((partners >= 0) & (partners < count)).all()
            ):
                raise OcCaMixError(f"Expected {count} partners below {count}, but found {given}.")
            return partners.long()
        order = torch.arange(count, device="cpu")
        if not self.needs_partners:
            return order
        # One random cycle: each image gives once, takes once, and never meets itself.
        cycle = torch.randperm(count, generator=self.generator, device="cpu")
        return order.scatter(0, cycle, cycle.roll(1))

    def _soft(self, targets: Tensor, images: Tensor) -> Tensor:
        if targets.ndim == 2:
            soft = targets.float()
        else:
            if self.num_classes is None:
                assert self.model is not None
                self.num_classes = count_classes(self.model, images)
            if targets.is_cpu and not ((targets >= 0) & (targets < self.num_classes)).all():
                raise OcCaMixError(
                    f"Expected targets from 0 to {self.num_classes - 1}, but found {targets.min()} "
                    f"to {targets.max()}. Give the model an output for each class."
                )
            soft = targets.new_zeros((len(targets), self.num_classes), dtype=torch.float32)
            soft.scatter_(1, targets.long()[:, None], 1.0)
        return soft * (1 - self.label_smoothing) + self.label_smoothing / soft.shape[1]

    def _unpack(self, batch: Any) -> tuple[Tensor, Tensor, Any]:
        needed = 3 if self.needs_superpixels else 2
        parts = list(batch[:needed]) if isinstance(batch, tuple | list) else []
        if len(parts) < needed or not all(isinstance(part, Tensor) for part in parts):
            raise OcCaMixError(
                "Expected a batch of (images, targets, superpixels, q) tensors. Wrap the dataset "
                "in SuperpixelDataset, and pass the loader's whole batch: mix(batch)."
            )
        images, targets, *maps = parts
        shape = (len(images), *images.shape[2:])
        if (
            images.ndim != 4
            or any(labels.shape != shape for labels in maps)
            or targets.shape[:1] != shape[:1]
            or targets.ndim > 2
            or (targets.ndim == 1 and targets.is_floating_point())
        ):
            raise OcCaMixError(
                "Expected images (B, C, H, W), integer targets (B,) or soft ones (B, classes), and "
                f"superpixels (B, H, W), but found {', '.join(str(tuple(p.shape)) for p in parts)}."
            )
        if len({part.device for part in parts}) > 1:
            raise OcCaMixError(
                "Expected the batch on one device. Move all of it: batch.to(device)."
            )
        return images, targets, maps[0] if maps else None

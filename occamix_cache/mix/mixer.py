"""What every mixer shares: the coin, the partners, the pasting and the soft targets."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, TypedDict

import torch
from torch import Tensor, nn

from ..errors import OcCaMixError
from ..labels import FIRST_RANKED
from ..validation import checked_q_range, share, whole_number
from . import devices
from .anatomy import Anatomy, Layer
from .details import Details
from .frozen import Forward, FrozenModel
from .functional import overlay
from .inputs import BatchLike, unpack
from .loss import By, Outputs, check_by, mixed_loss
from .segmenting import default_q_range, segment
from .shift import shifted
from .targets import soft_targets
from .training import Model, TrainingPass

State = dict[str, Tensor | float | bool]


class MixerOptions(TypedDict, total=False):
    """The keyword arguments of `Mixer` but `p`, for subclasses that pass them on."""

    q_range: tuple[int, int] | None
    num_classes: int | None
    label_smoothing: float
    generator: torch.Generator | None
    features: Layer
    classifier: Layer
    forward: Forward | None


class Mixer:
    """The base of every mixer: `images, soft_targets = mix(batch)`. No input is changed.

    A batch is a `Batch`, a tuple in the same order, or a dict with the same names. Given only
    images and targets, as in `mix(images, targets)`, the mixer segments the images itself.

    Targets are class numbers `(B,)` or `(B, 1)`, probabilities or multi-hot rows `(B, classes)`,
    or 0 to 1 for a model with one logit. A new method overrides `select`.

    Args:
        model: The model in training. `loss` runs it, and it tells the number of classes.
        p: The chance that a batch is mixed. None is while `mixup_enabled` is set to False.
        q_range: How many superpixels to ask for, where a batch comes without them. Default: 30 to
            100, or 15 to 50 for images of up to 64 px.
        num_classes: The width of the soft targets. Default: that of the model's logits.
        label_smoothing: As in `cross_entropy`, applied to the soft targets.
        generator: A CPU generator for every draw. Default: torch's global one.
        features: The layer that gives the feature map, or its name. Default: found.
        classifier: The layer that gives the logits, or its name. Default: found.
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
    cell_weights = 0.5, 0.5  # of the image's loss and of its cells', in a loss by cell
    region_weights: tuple[float, float] = 0, 1  # likewise, in a loss by region
    _reads_attention = False  # from the superpixels' numbers

    # Each gets a setting's name and new value, and gives the value to keep.
    _checks: ClassVar[dict[str, Callable[..., object]]] = {
        "p": share,
        "label_smoothing": share,
        "q_range": lambda _, value: None if value is None else checked_q_range(value),
    }

    def __init__(
        self,
        model: nn.Module | None = None,
        *,
        p: float = 0.5,
        q_range: tuple[int, int] | None = None,
        num_classes: int | None = None,
        label_smoothing: float = 0.0,
        generator: torch.Generator | None = None,
        features: Layer = None,
        classifier: Layer = None,
        forward: Forward | None = None,
    ) -> None:
        self.p, self.q_range, self.label_smoothing = p, q_range, label_smoothing
        self.model, self.num_classes, self.generator = model, num_classes, generator
        self.mixup_enabled = True
        if model is None and num_classes is None and (self.needs_partners or label_smoothing):
            raise OcCaMixError(f"{type(self).__name__} needs the model, or else num_classes=.")
        if generator is not None and generator.device.type != "cpu":
            raise OcCaMixError(f"Expected a CPU generator, but found one on {generator.device}.")
        self._anatomy = self._training_pass = None
        if model is not None:
            self._anatomy = Anatomy(FrozenModel(model, forward, learns=True), features, classifier)
            self._training_pass = TrainingPass(self._anatomy)
        self._seen_multi_hot = torch.tensor(False, device="cpu")
        self._seen_attention = False
        # A sharded model's pass needs every rank, so they all toss this one.
        self._shared_coin = torch.Generator().manual_seed(0)

    def __setattr__(self, name: str, value: object) -> None:
        check = self._checks.get(name)
        super().__setattr__(name, value if check is None else check(name, value))

    @property
    def num_classes(self) -> int | None:
        """As given, or else the width of the model's logits once a batch has shown it."""
        return self._num_classes or (self._anatomy.counted if self._anatomy else None)

    @num_classes.setter
    def num_classes(self, value: int | None) -> None:
        self._num_classes = None if value is None else whole_number("num_classes", value)

    def __call__(self, batch: BatchLike | Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        details = self.details((batch, *rest) if rest else batch)  # type: ignore[arg-type]
        return details.images, details.targets

    def details(
        self, batch: BatchLike, *, partners: Sequence[int] | Tensor | None = None
    ) -> Details:
        """Mix as a call does, coin included, and return the parts too.

        Args:
            batch: As for a call. Images and targets go in one tuple.
            partners: `(B,)` indices into the batch, in place of random ones.
        """
        return self._mix(batch, partners)[0]

    def loss(
        self,
        batch: BatchLike,
        *,
        by: By = "cell",
        model: Model | None = None,
        binary: bool | None = None,
    ) -> Tensor:
        """Mix, run the model once, and return the scalar loss.

        Args:
            batch: As for a call. Images and targets go in one tuple.
            by: "image" is plain cross-entropy. "cell" is half that, and half the mean over the
                feature map's cells, each scored against the classes that it shows. "region" scores
                the pasted area and the rest, each against its own class.
            model: What to call in place of the mixer's model, such as a compiled wrapper of it.
            binary: Whether to use binary cross-entropy. Default: for a model with one logit, and
                from the first batch in which an image has several labels.
        """
        return self.run(batch, by=by, model=model, binary=binary).loss

    def run(
        self,
        batch: BatchLike,
        *,
        by: By = "cell",
        model: Model | None = None,
        binary: bool | None = None,
    ) -> Outputs:
        """As `loss`, but return the model's `logits` and the mix's `details` beside the `loss`."""
        check_by(by)
        if self._training_pass is None:
            raise OcCaMixError(
                f"Expected a model to run, but this {type(self).__name__} was made without one. "
                "Give it the model as its first argument."
            )
        details, targets, own = self._mix(batch, None)
        logits, cells = self._training_pass(
            model, details.images, targets, own.shape[1], with_cells=by != "image"
        )
        are_rows = targets.numel() == own.numel()
        is_binary = self._is_binary(targets, own, binary)
        weights = self.region_weights if by == "region" else self.cell_weights
        loss = mixed_loss(by, logits, cells, details, own, is_binary, are_rows, weights)
        return Outputs(loss, logits, details)

    def select(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The `(B, H, W)` pixels that each image would give away, and any attention.

        A mask is bool, or floats from 0 to 1 that blend the two images.
        """
        raise NotImplementedError

    def draw(self, *shape: int) -> Tensor:
        """Uniform numbers in [0, 1), on the CPU."""
        return torch.rand(shape, generator=self.generator, device="cpu")

    def state_dict(self) -> State:
        """What resuming needs, as tensors and numbers. Torch's global generator is not in it."""
        return {
            "p": self.p,
            "mixup_enabled": self.mixup_enabled,
            "seen_multi_hot": self._seen_multi_hot,
            "coin": self._shared_coin.get_state(),
            **({"generator": self.generator.get_state()} if self.generator else {}),
        }

    def load_state_dict(self, state: Mapping[str, Tensor | float | bool]) -> None:
        """Carry on from a `state_dict`."""
        if missing := {"p", "mixup_enabled", "seen_multi_hot", "coin"} - state.keys():
            raise OcCaMixError(f"Expected a mixer's state_dict(), but it lacks {sorted(missing)}.")
        self.p, self.mixup_enabled = float(state["p"]), bool(state["mixup_enabled"])
        self._seen_multi_hot = torch.as_tensor(state["seen_multi_hot"])
        self._shared_coin.set_state(torch.as_tensor(state["coin"]).cpu())
        if "generator" in state:
            self.generator = self.generator or torch.Generator()
            self.generator.set_state(torch.as_tensor(state["generator"]).cpu())

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self._settings().items())
        return f"{type(self).__name__}({shown})"

    def _settings(self) -> dict[str, object]:
        return {"p": self.p, "num_classes": self.num_classes}

    @torch.compiler.disable
    def _mix(
        self, batch: BatchLike, given_partners: Sequence[int] | Tensor | None
    ) -> tuple[Details, Tensor, Tensor]:
        """The record of a mix, the targets as they came, and their soft form before the mix."""
        images, targets, superpixels = unpack(batch, with_maps=self.needs_superpixels)
        own = self._soft_targets(images, targets)
        count, _, height, width = images.shape
        heads = self._toss()
        partners = devices.send(self._partners(count, given_partners), images.device)
        if heads:
            if self._reads_attention:
                self._require_attention(superpixels)
            if self.needs_superpixels and superpixels is None:
                superpixels = self._segment(images)
            # Under FSDP even a batch of one takes its pass, which the other ranks are waiting for.
            given, attention = self.select(images, targets, superpixels)
        if not heads or (count == 1 and self.needs_partners):
            masks = images.new_zeros((count, height, width), dtype=torch.bool)
            pasted = images.new_zeros(count, dtype=torch.float32)
            return Details(images, own, masks, pasted, partners), targets, own

        masks = _checked_masks(given, images).index_select(0, partners)
        offsets, scales = self._places(masks, attention)
        if offsets is not None:
            masks = shifted(masks, offsets, scales)
        areas = masks.mean((1, 2), dtype=torch.float32)
        details = Details(images, own, masks, areas, partners, attention, offsets, scales)
        pasted = self._partner_weights(details)
        soft = own.lerp(own[partners], pasted[:, None]) if self.needs_partners else own
        mixed = overlay(images, masks, self._pixels(details, superpixels))
        return details._replace(images=mixed, targets=soft, pasted=pasted), targets, own

    def _places(
        self, masks: Tensor, attention: Tensor | None
    ) -> tuple[Tensor | None, Tensor | None]:
        """The `offsets` and `scales` of `Details`."""
        return None, None

    def _partner_weights(self, details: Details) -> Tensor:
        """Each partner's weight in the target. `details.pasted` still holds the masks' areas."""
        return details.pasted

    def _pixels(self, details: Details, superpixels: Tensor | None) -> Tensor:
        """What goes under the masks. `details` still holds the unmixed images."""
        return details.moved(details.images)

    def _require_attention(self, superpixels: Tensor | None) -> None:
        """Values are read once only, since that stalls an accelerator."""
        if superpixels is None:
            found = "the batch has no superpixels"
        elif self._seen_attention or superpixels.is_meta or superpixels.max() >= FIRST_RANKED:
            self._seen_attention = True
            return
        else:
            found = "these superpixels carry none"
        raise OcCaMixError(
            f"Expected stored attention for this {type(self).__name__}, but {found}. Build the "
            "cache with attention=, wrap the dataset with it, and pass the loader's whole batch."
        )

    def _segment(self, images: Tensor) -> Tensor:
        low, high = self.q_range or default_q_range(images)
        q = torch.randint(low, high + 1, (len(images),), generator=self.generator, device="cpu")
        return segment(images, q.tolist())

    def _toss(self) -> bool:
        if self.p in (0, 1) or not self.mixup_enabled:
            return self.p == 1 and self.mixup_enabled
        coin = self._shared_coin if self._is_sharded else self.generator
        return torch.rand(1, generator=coin, device="cpu").item() < self.p

    @cached_property
    def _is_sharded(self) -> bool:
        return any(anatomy.model.is_sharded for anatomy in self._anatomies())

    def _anatomies(self) -> list[Anatomy]:
        """Those of the models that the mixer may run."""
        return [self._anatomy] if self._anatomy else []

    def _partners(self, count: int, given: Sequence[int] | Tensor | None) -> Tensor:
        if given is not None:
            partners = torch.as_tensor(given)
            if partners.shape != (count,) or (
                devices.can_read(partners) and not ((partners >= 0) & (partners < count)).all()
            ):
                raise OcCaMixError(f"Expected {count} partners below {count}, but found {given}.")
            return partners.long()
        if not self.needs_partners:
            return torch.arange(count, device="cpu")
        # One random cycle: each image gives once, takes once, and never meets itself.
        cycle = torch.randperm(count, generator=self.generator, device="cpu")
        return cycle.scatter(0, cycle, cycle.roll(1))

    def _soft_targets(self, images: Tensor, targets: Tensor) -> Tensor:
        classes = self._num_classes or (self._anatomy and self._anatomy.classes(images, targets))
        if not classes:  # only a mixer that keeps labels gets here
            return targets
        optional = not self.needs_partners
        return soft_targets(targets, classes, self.label_smoothing, optional=optional)

    @torch.compiler.disable
    def _is_binary(self, targets: Tensor, own: Tensor, binary: bool | None) -> bool | Tensor:
        """A tensor where the answer is on an accelerator. One batch may lack a multi-hot row."""
        if binary is not None or own.shape[1] == 1 or targets.shape != own.shape:
            return bool(binary) or own.shape[1] == 1
        has_several = (targets.float().sum(1) > 1.5).any()
        self._seen_multi_hot = has_several | self._seen_multi_hot.to(targets.device)
        return bool(self._seen_multi_hot) if devices.can_read(targets) else self._seen_multi_hot


def _checked_masks(masks: Tensor, images: Tensor) -> Tensor:
    shape = len(images), *images.shape[2:]
    if masks.shape != shape:
        raise OcCaMixError(f"Expected select to give {shape}, but found {tuple(masks.shape)}.")
    if not masks.is_floating_point():
        return masks.bool()
    if devices.can_read(masks) and not ((masks >= 0) & (masks <= 1)).all():
        raise OcCaMixError(
            f"Expected select to give weights from 0 to 1, but found {masks.min():g} to "
            f"{masks.max():g}."
        )
    return masks

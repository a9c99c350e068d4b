"""The methods that `--mix` names."""

from argparse import Namespace
from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from baselines import GridMix, Plain, ResizeMix, SaliencyMix
from recipes import MEAN, STD, make_model
from torch import nn
from torchvision.transforms import v2

import occamix_cache as oc


class Method(NamedTuple):
    """A method's defaults."""

    p: float = 0.5
    loss: str = "image"
    has_masks: bool = True  # without them there is no loss by cell or by region
    has_superpixels: bool = True
    unmixed: float = 0  # the share of the epochs, at the end, in which nothing is mixed
    stored_attention: str | None = None
    q_and_top_n: tuple[int, int] | None = None  # the paper's, where superpixels are drawn at random


_PLAIN = Method(has_masks=False, has_superpixels=False)
METHODS = {
    "none": _PLAIN,
    "superpixel-cutmix": Method(1, "cell"),  # the recipe for training from scratch
    "object-cutmix": Method(  # the recipe for fine-tuning
        1, "region", unmixed=0.25, stored_attention="facebook/dinov2-small"
    ),
    "occamix": Method(),
    "superpixel-gridmix": Method(q_and_top_n=(200, 50)),
    "superpixel-gridmean": Method(q_and_top_n=(1000, 400)),
    "superpixel-gridcut": Method(q_and_top_n=(1000, 400)),
    "attentive-cutmix": Method(has_superpixels=False),
    "cutmix": _PLAIN,
    "mixup": _PLAIN,
    "cutmix-or-mixup": _PLAIN._replace(p=1),
    "saliencymix": Method(has_superpixels=False),
    "resizemix": _PLAIN,
    "gridmix": Method(0.8, "cell", has_superpixels=False),
}


def make_mixer(
    options: Namespace, model: nn.Module, classes: int, device: torch.device
) -> oc.Mixer | Plain:
    def attentive(kind: type[oc.OcCaMix]) -> oc.Mixer:
        attention: oc.ModelAttention | Literal["cache"] | None = None
        if options.stored_attention:
            attention = "cache"
        elif options.attention == "true-class":
            attention = oc.ModelAttention(model, true_class=True)
        elif options.attention == "separate":
            network = make_model("resnet50", 224, pretrained=True).to(device)
            # It was trained at 224 px, and would shrink small images to a single cell.
            attention = oc.ModelAttention(nn.Sequential(nn.Upsample(224, mode="bilinear"), network))
        return kind(model, attention=attention, fast=options.fast, shift=options.shift, **counted)

    def plain(*transforms: Callable) -> Plain:
        return Plain(*transforms, num_classes=classes, p=options.p)

    counted = {"top_n": options.top_n, "p": options.p}
    cutmix = v2.CutMix(num_classes=classes)
    makers: dict[str, Callable[[], oc.Mixer | Plain]] = {
        "none": plain,
        "superpixel-cutmix": lambda: oc.SuperpixelCutMix(model, p=options.p),
        "object-cutmix": lambda: oc.ObjectCutMix(model, p=options.p),
        "occamix": lambda: attentive(oc.OcCaMix),
        "superpixel-gridmix": lambda: oc.SuperpixelGridMix(model, **counted),
        "superpixel-gridmean": lambda: oc.SuperpixelGridMean(model, **counted),
        "superpixel-gridcut": lambda: oc.SuperpixelGridCut(model, mean=MEAN, std=STD, **counted),
        "attentive-cutmix": lambda: attentive(oc.AttentiveCutMix),
        "cutmix": lambda: plain(cutmix),
        "mixup": lambda: plain(v2.MixUp(num_classes=classes)),
        # With the alphas that timm's recipes usually give.
        "cutmix-or-mixup": lambda: plain(cutmix, v2.MixUp(alpha=0.8, num_classes=classes)),
        "saliencymix": lambda: SaliencyMix(model, p=options.p),
        "resizemix": lambda: plain(ResizeMix(classes)),
        "gridmix": lambda: GridMix(model, grid=options.grid, p=options.p),
    }
    return makers[options.mix]()

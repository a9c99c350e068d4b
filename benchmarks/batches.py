"""Mixing a batch that came without maps, and what each mixer asks of an accelerator.

The accelerator's code runs on the CPU or on the meta device here, so these need no GPU.
Pretrained weights come from the Hugging Face Hub.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm
import torch
from common import header, row, run_sections
from PIL import Image
from recipes import MEAN, STD, transform_for
from skimage import data
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile
from torch.utils.data import default_collate
from torchvision import transforms as T
from torchvision.transforms import v2

import occamix_cache as oc
from occamix_cache.mix.mixer import MixerOptions
from occamix_cache.mix.segmenting import default_q_range, segment

BATCHES, BATCH_SIZE = 36, 8
SPLIT = "test"  # the batched SLIC's constants were chosen on the training splits


def as_on_an_accelerator() -> contextlib.AbstractContextManager[object]:
    return patch("occamix_cache.mix.devices.can_read", return_value=False)


def photographs(root: Path) -> Iterator[tuple[str, Sequence[tuple[Image.Image, int]], T.Compose]]:
    for name in "cifar100", "cub", "dogs":
        yield f"`{name}`", oc.open_dataset(name, root, SPLIT), transform_for(name, train=True)  # type: ignore[misc]
    names = "grass", "gravel", "brick", "immunohistochemistry"
    textures = [(Image.fromarray(getattr(data, name)()).convert("RGB"), 0) for name in names]
    view = T.Compose([T.RandomResizedCrop(224), T.ToTensor(), T.Normalize(MEAN, STD)])
    yield "scikit-image's textures", textures, view


def colour_step(images: Tensor, labels: Tensor) -> float:
    """The mean distance in colour between neighbouring pixels of different superpixels."""
    steps = [images.diff(dim=axis).norm(dim=1)[labels.diff(dim=axis) != 0] for axis in (-1, -2)]
    return torch.cat(steps).mean().item()


def fidelity(root: Path, scratch: Path) -> None:
    """Over the wrapper's live maps, for the same views, q and attention."""
    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    attend = oc.ModelAttention(nn.Sequential(nn.Upsample(128, mode="bilinear"), network))
    kinds = "OcCaMix's `pasted`", "Blobs' `pasted`", "Colour step"
    header("Views", *(f"{kind}: kernel, batched" for kind in kinds))
    for name, photos, view in photographs(root):
        torch.manual_seed(0)
        results = []
        for q in np.linspace(*default_q_range(view(photos[0][0])), BATCHES).round().astype(int):
            live = oc.SuperpixelDataset(photos, None, transform=view, q_range=(q, q))
            batch = oc.collate([live[int(i)] for i in torch.randint(len(live), (BATCH_SIZE,))])
            images, cells = batch.images, max(4, batch.images.shape[2] // 32)
            maps = nn.functional.interpolate(attend(images)[:, None], cells, mode="bilinear")[:, 0]
            with as_on_an_accelerator():
                batched = segment(images, [int(q)])
            each = batch.superpixels, segment(images, [int(q)] * len(images)), batched
            results.append([measure(batch, labels, maps, int(q)) for labels in each])
        live_means, *others = np.mean(results, 0)
        row(name, *("{:.2f}, {:.2f}".format(*pair) for pair in (others / live_means).T))


def measure(batch: oc.Batch, labels: Tensor, attention: Tensor, seed: int) -> list[float]:
    mixers = (
        oc.OcCaMix(p=1, num_classes=200, attention=lambda _: attention),
        oc.SuperpixelCutMix(num_classes=200, generator=torch.Generator().manual_seed(seed)),
    )
    shares = [mix.details((*batch[:2], labels)).pasted.mean().item() for mix in mixers]
    return [*shares, colour_step(batch.images, labels)]


def memory(root: Path, scratch: Path) -> None:
    """The most that torch holds at once for the batched SLIC, beside the images."""
    header("Batch", "q", "Peak, GB")
    for count, side, q in (256, 224, 100), (256, 224, 1000), (64, 448, 100), (1024, 32, 50):
        images = torch.rand(count, 3, side, side)
        with (
            as_on_an_accelerator(),
            profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler,
        ):
            segment(images, [q])
        changes = sorted((e.time_range.start, e.self_cpu_memory_usage) for e in profiler.events())
        peak = np.cumsum([change for _, change in changes]).max()
        row(f"{count} at {side} px", q, f"{peak / 1e9:.2f}")


def count_operations(job: Callable[[], object]) -> str:
    """The operations that reach the device and are no views; then all, those on the CPU too."""
    from torch.utils._python_dispatch import TorchDispatchMode  # the place that torch's docs give

    launches: list[bool] = []

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(
            self,
            func: Callable[..., object],
            types: object,
            args: Sequence[object] = (),
            kwargs: Mapping[str, object] | None = None,
        ) -> object:
            result = func(*args, **kwargs or {})
            first = result[0] if isinstance(result, tuple | list) else result
            is_view = getattr(func, "is_view", False)
            launches.append(isinstance(first, Tensor) and first.is_meta and not is_view)
            return result

    job()
    with Counter():
        job()
    return f"{sum(launches)} ({len(launches)})"


def operations(root: Path, scratch: Path) -> None:
    """For 64 images at 224 px, without the model's own."""
    photos = oc.open_dataset("sample", transform=transform_for("cub", train=True))
    sample = oc.SuperpixelDataset(photos, None, q_range=(50, 50))[0]
    batch = [part.to("meta") for part in default_collate([sample] * 64)]
    maps = torch.rand(64, 7, 7, device="meta")
    options: MixerOptions = {"num_classes": 10, "q_range": (50, 50)}
    attentive = partial(oc.OcCaMix, attention=lambda _: maps, p=1, **options)
    mixers = {
        "`SuperpixelCutMix`": oc.SuperpixelCutMix(**options),
        "`OcCaMix`": attentive(),
        "`OcCaMix(shift=True)`": attentive(shift=True),
        "`AttentiveCutMix`": oc.AttentiveCutMix(attention=lambda _: maps, p=1, **options),
        "`SuperpixelGridMix`": oc.SuperpixelGridMix(top_n=9, p=1, **options),
    }
    header("Mixer: launches (all operations)", "With maps", "Without")
    for name, mix in mixers.items():
        row(name, *(count_operations(partial(mix, batch[:end])) for end in (3, 2)))
    stored = {
        '`OcCaMix(attention="cache")`': attentive(attention="cache"),
        "`ObjectCutMix`": oc.ObjectCutMix(**options),
    }
    for name, mix in stored.items():
        row(name, count_operations(partial(mix, batch)), "")
    row(
        "torchvision's `CutMix`",
        "",
        count_operations(partial(v2.CutMix(num_classes=10), *batch[:2])),
    )


if __name__ == "__main__":
    run_sections(__doc__, {job.__name__: job for job in (fidelity, memory, operations)})

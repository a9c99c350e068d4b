"""Train a classifier with OcCaMix or one of its rivals. Run it again to resume.

python examples/train.py --dataset cub --root data --model resnet18 --mix occamix
torchrun --nproc-per-node 4 examples/train.py --dataset cub --pretrained --amp
"""

import csv
import os
import sys
import time
from argparse import Namespace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from baselines import FromTorchvision, GridMix, ResizeMix, SaliencyMix, WithCellHead
from options import SUPERPIXEL_METHODS, identity, parse_options
from recipes import MEAN, STD, make_model, transform_for
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, Subset
from torchvision.transforms import v2
from tqdm import tqdm

import occamix_cache as oc

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def open_split(options: Namespace, split: str) -> tuple[Any, int]:
    """The split with its transform, and the number of classes."""
    transform = transform_for(options.dataset, train=split == "train", size=options.size)
    photos = oc.open_dataset(
        options.dataset, options.root, split, download=options.download, transform=transform
    )
    count = min(options.limit or len(photos), len(photos))
    return Subset(photos, [i * len(photos) // count for i in range(count)]), len(photos.classes)


def open_data(options: Namespace) -> tuple[Any, Any, int]:
    if RANK:
        dist.barrier()  # the first process downloads and builds, while the others wait
    (train, classes), (test, _) = open_split(options, "train"), open_split(options, "test")
    if options.mix in SUPERPIXEL_METHODS:
        cache = None if options.live else options.cache
        if cache and not cache.exists():
            print(oc.build_cache(train, cache, q_range=options.q_range))
        train = oc.SuperpixelDataset(train, cache, q_range=options.q_range)
    if WORLD > 1 and not RANK:
        dist.barrier()
    return train, test, classes


def make_mixer(options: Namespace, model: nn.Module, classes: int, device: torch.device) -> Any:
    """A function from a batch to images and targets."""
    common: dict[str, Any] = {"num_classes": classes, "p": options.p}
    counted = {"top_n": options.top_n, **common}

    def attention() -> oc.ModelAttention:
        if options.attention == "separate":
            network = make_model("resnet50", 224, pretrained=True).to(device)
            # It was trained at 224 px, and would shrink small images to a single cell.
            network = nn.Sequential(nn.Upsample(224, mode="bilinear"), network)
            return oc.ModelAttention(network)
        return oc.ModelAttention(model, true_class=options.attention == "true-class")

    return {
        "none": lambda: lambda batch: (batch[0], batch[1]),
        "occamix": lambda: oc.OcCaMix(model, attention=attention(), **counted),
        "attentive-cutmix": lambda: oc.AttentiveCutMix(model, attention=attention(), **counted),
        "superpixel-gridmix": lambda: oc.SuperpixelGridMix(**counted),
        "superpixel-gridmean": lambda: oc.SuperpixelGridMean(**counted),
        "superpixel-gridcut": lambda: oc.SuperpixelGridCut(mean=MEAN, std=STD, **counted),
        "cutmix": lambda: FromTorchvision(v2.CutMix, **common),
        "mixup": lambda: FromTorchvision(v2.MixUp, **common),
        "saliencymix": lambda: SaliencyMix(**common),
        "resizemix": lambda: ResizeMix(**common),
        "gridmix": lambda: GridMix(grid=options.grid, **common),
    }[options.mix]()


class Stopwatch:
    """Splits an epoch's time. On a GPU it waits for the work, so that each part gets its own."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.last = device, time.perf_counter()
        self.seconds = {"data_seconds": 0.0, "mix_seconds": 0.0, "step_seconds": 0.0}

    def lap(self, part: str) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        now = time.perf_counter()
        self.seconds[f"{part}_seconds"] += now - self.last
        self.last = now


def train_epoch(
    model: nn.Module,
    batches: Any,
    mix: Any,
    optimizer: Any,
    scaler: Any,
    device: torch.device,
    amp: bool,
) -> dict[str, float]:
    model.train()
    totals, watch = torch.zeros(2, device=device), Stopwatch(device)
    for batch in batches:
        batch = [part.to(device, non_blocking=True) for part in batch]
        watch.lap("data")
        with torch.autocast(device.type, enabled=amp):
            if isinstance(mix, GridMix):
                images, targets, masks, _, partners, _ = mix.details(batch)
                watch.lap("mix")
                loss = mix.loss(model(images), targets, mix.cell_classes(batch[1], masks, partners))
            else:
                images, targets = mix(batch)
                watch.lap("mix")
                loss = F.cross_entropy(model(images), targets)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        totals[0] += loss.detach() * len(images)
        totals[1] += len(images)
        watch.lap("step")
    return {"train_loss": means(totals)[0], **watch.seconds}


@torch.no_grad()
def evaluate(
    model: nn.Module, loader: DataLoader, device: torch.device, amp: bool
) -> dict[str, float]:
    model.eval()
    totals = torch.zeros(3, device=device)
    for images, targets in loader:
        images, targets = images.to(device), targets.to(device)
        with torch.autocast(device.type, enabled=amp):
            logits = model(images).float()
        totals[0] += F.cross_entropy(logits, targets, reduction="sum")
        totals[1] += (logits.argmax(1) == targets).sum()
        totals[2] += len(targets)
    return dict(zip(("test_loss", "accuracy"), means(totals), strict=True))


def means(totals: torch.Tensor) -> list[float]:
    """Sums followed by their count, as means over all processes."""
    if WORLD > 1:
        dist.all_reduce(totals)
    return (totals[:-1] / totals[-1]).tolist()


def resume(options: Namespace, stateful: dict[str, Any]) -> list[dict[str, float]]:
    """Restore the run's checkpoint, if it has one, and return its log."""
    path = options.output / "checkpoint.pt"
    if not path.exists():
        return []
    saved = torch.load(path, map_location="cpu")
    if changed := [
        name for name, value in identity(options).items() if saved["options"].get(name) != value
    ]:
        sys.exit(f"{options.output} has a run with another {', '.join(changed)}. Change --output.")
    for name, part in stateful.items():
        part.load_state_dict(saved[name])
    return saved["log"]


def save(options: Namespace, stateful: dict[str, Any], log: list[dict[str, float]]) -> None:
    options.output.mkdir(parents=True, exist_ok=True)
    state = {name: part.state_dict() for name, part in stateful.items()}
    draft = options.output / "draft"
    torch.save({**state, "log": log, "options": identity(options)}, draft)
    draft.replace(options.output / "checkpoint.pt")
    with draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(log[0]))
        writer.writeheader()
        writer.writerows(log)
    draft.replace(options.output / "log.csv")


def choose_device(options: Namespace) -> torch.device:
    if (options.device or ("cuda" if torch.cuda.is_available() else "cpu")) == "cpu":
        return torch.device("cpu")
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cuda", torch.cuda.current_device())


def main(options: Namespace) -> None:
    device = choose_device(options)
    if WORLD > 1:  # the others may wait long for the first to build a cache
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=4)
        )
    train, test, classes = open_data(options)
    sampler: DistributedSampler = DistributedSampler(train, WORLD, RANK, seed=options.seed)
    loading = {
        "batch_size": options.batch_size,
        "num_workers": options.workers,
        "pin_memory": device.type == "cuda",
    }
    collate = oc.collate if isinstance(train, oc.SuperpixelDataset) else None
    train_loader = DataLoader(train, sampler=sampler, collate_fn=collate, **loading)
    test_loader = DataLoader(test, sampler=range(RANK, len(test), WORLD), **loading)

    torch.manual_seed(options.seed)
    model = make_model(options.model, options.size, pretrained=options.pretrained, classes=classes)
    model = (WithCellHead(model, options.grid) if options.mix == "gridmix" else model).to(device)
    mix = make_mixer(options, model, classes, device)
    optimizer = torch.optim.SGD(
        model.parameters(), options.lr, options.momentum, weight_decay=options.weight_decay
    )
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, options.lr_step, gamma=0.1)
    scaler = torch.GradScaler(device.type, enabled=options.amp and device.type == "cuda")
    stateful = {"model": model, "optimizer": optimizer, "schedule": schedule, "scaler": scaler}
    log = resume(options, stateful)
    shared = DistributedDataParallel(model) if WORLD > 1 else model

    for epoch in range(len(log) + 1, options.epochs + 1):
        # Seeding each epoch makes a resumed run equal one that was never stopped.
        torch.manual_seed(hash((options.seed, epoch, RANK)) % 2**32)
        sampler.set_epoch(epoch)
        batches = tqdm(
            train_loader, f"Epoch {epoch}/{options.epochs}", leave=False, disable=bool(RANK) or None
        )
        trained = train_epoch(shared, batches, mix, optimizer, scaler, device, options.amp)
        log.append({"epoch": epoch, **evaluate(model, test_loader, device, options.amp), **trained})
        schedule.step()
        if not RANK:
            save(options, stateful, log)
            print("  ".join(f"{name} {value:.4g}" for name, value in log[-1].items()), flush=True)
    if not RANK:
        served = (
            f", {train.hit_rate:.1%} of views from the cache" if getattr(train, "hits", 0) else ""
        )
        print(f"Accuracy {log[-1]['accuracy']:.2%}{served}. See {options.output / 'log.csv'}")
    if WORLD > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main(parse_options())
    except oc.OcCaMixError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command resumes from the last finished epoch.")

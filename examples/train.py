"""Train a classifier with OcCaMix or one of its rivals. Run it again to resume.

python examples/train.py --dataset cub --root data --model resnet18 --mix occamix
python examples/train.py --dataset folder --root photos --pretrained --schedule cosine --epochs 30
torchrun --nproc-per-node 4 examples/train.py --dataset cub --pretrained --amp
"""

import math
import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.nn.functional as F
from baselines import FromTorchvision, GridMix, ResizeMix, SaliencyMix, WithCellHead
from checkpoints import Stateful, resume, save
from options import parse_options
from recipes import MEAN, STD, make_model
from splits import open_data
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
from torchvision.transforms import v2
from tqdm import tqdm

import occamix_cache as oc

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
WARM_UP = 0.05  # of a cosine schedule
SCORES = "test_loss", "accuracy"
Mix = Callable[[Sequence[Tensor]], tuple[Tensor, Tensor]]


def make_mixer(options: Namespace, model: nn.Module, classes: int, device: torch.device) -> Mix:
    """A function from a batch to images and targets."""
    common = {"num_classes": classes, "p": options.p}
    counted = {"top_n": options.top_n, **common}
    attentive = {"fast": options.fast, "shift": options.shift, **counted}

    def attention() -> oc.ModelAttention:
        if options.attention == "separate":
            network = make_model("resnet50", 224, pretrained=True).to(device)
            # It was trained at 224 px, and would shrink small images to a single cell.
            network = nn.Sequential(nn.Upsample(224, mode="bilinear"), network)
            return oc.ModelAttention(network)
        return oc.ModelAttention(model, true_class=options.attention == "true-class")

    makers: dict[str, Callable[[], Mix]] = {
        "none": lambda: lambda batch: (batch[0], batch[1]),
        "occamix": lambda: oc.OcCaMix(model, attention=attention(), **attentive),
        "attentive-cutmix": lambda: oc.AttentiveCutMix(model, attention=attention(), **attentive),
        "superpixel-gridmix": lambda: oc.SuperpixelGridMix(**counted),
        "superpixel-gridmean": lambda: oc.SuperpixelGridMean(**counted),
        "superpixel-gridcut": lambda: oc.SuperpixelGridCut(mean=MEAN, std=STD, **counted),
        "cutmix": lambda: FromTorchvision(v2.CutMix, **common),
        "mixup": lambda: FromTorchvision(v2.MixUp, **common),
        "saliencymix": lambda: SaliencyMix(**common),
        "resizemix": lambda: ResizeMix(**common),
        "gridmix": lambda: GridMix(grid=options.grid, **common),
    }
    return makers[options.mix]()


def learning_rate(options: Namespace, epochs_done: float) -> float:
    if options.schedule == "step":
        return options.lr * 0.1 ** (epochs_done // options.lr_step)
    progress = epochs_done / options.epochs
    if progress < WARM_UP:
        return options.lr * progress / WARM_UP
    return options.lr * (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2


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


class Run:
    """A model, with what trains it."""

    def __init__(self, options: Namespace, classes: int, device: torch.device) -> None:
        self.options, self.device = options, device
        self.format = torch.channels_last if options.channels_last else torch.preserve_format
        torch.manual_seed(options.seed)
        model = make_model(
            options.model, options.size, pretrained=options.pretrained, classes=classes
        )
        for name in options.freeze:
            if name not in dict(model.named_modules()):
                layers = ", ".join(dict(model.named_children()))
                sys.exit(f"Expected --freeze to name layers, such as {layers}, but found {name!r}.")
            model.get_submodule(name).requires_grad_(False)
        model = WithCellHead(model, options.grid) if options.mix == "gridmix" else model
        self.model = model.to(device, memory_format=self.format)  # type: ignore[call-overload]
        self.mix = make_mixer(options, self.model, classes, device)
        self.optimizer = torch.optim.SGD(
            [parameter for parameter in model.parameters() if parameter.requires_grad],
            options.lr,
            options.momentum,
            weight_decay=options.weight_decay,
            fused=True,
        )
        float16 = options.amp and not options.bfloat16 and device.type == "cuda"
        self.scaler = torch.GradScaler(device.type, enabled=float16)
        self.autocast = torch.autocast(
            device.type,
            torch.float16 if float16 else torch.bfloat16,
            enabled=options.amp or options.bfloat16,
        )
        self.shared = DistributedDataParallel(self.model) if WORLD > 1 else self.model

    @property
    def stateful(self) -> Stateful:
        return {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}

    def train_epoch(self, loader: DataLoader, epoch: int) -> dict[str, float]:
        self.shared.train()
        totals, watch = torch.zeros(2, device=self.device), Stopwatch(self.device)
        title = f"Epoch {epoch}/{self.options.epochs}"
        for step, batch in enumerate(tqdm(loader, title, leave=False, disable=bool(RANK) or None)):
            rate = learning_rate(self.options, epoch - 1 + (step + 0.5) / len(loader))
            self.optimizer.param_groups[0]["lr"] = rate
            batch = self._to_device(batch)
            watch.lap("data")
            with self.autocast:
                loss = self._loss(batch, watch)
            self.optimizer.zero_grad()
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            totals[0] += loss.detach() * len(batch[0])
            totals[1] += len(batch[0])
            watch.lap("step")
        return {"train_loss": means(totals)[0], **watch.seconds}

    @torch.no_grad()
    def evaluate(self, loader: DataLoader) -> dict[str, float]:
        self.model.eval()
        totals = torch.zeros(3, device=self.device)
        for images, targets in map(self._to_device, loader):
            with self.autocast:
                logits = self.model(images).float()
            totals[0] += F.cross_entropy(logits, targets, reduction="sum")
            totals[1] += (logits.argmax(1) == targets).sum()
            totals[2] += len(targets)
        return dict(zip(SCORES, means(totals), strict=True))

    def _loss(self, batch: list[Tensor], watch: Stopwatch) -> Tensor:
        if isinstance(self.mix, GridMix):
            images, targets, masks, _, partners, _ = self.mix.details(batch)
            watch.lap("mix")
            cells = self.mix.cell_classes(batch[1], masks, partners)
            return self.mix.loss(self.shared(images), targets, cells)
        images, targets = self.mix(batch)
        watch.lap("mix")
        return F.cross_entropy(self.shared(images), targets)

    def _to_device(self, batch: Sequence[Tensor]) -> list[Tensor]:
        images, *rest = (part.to(self.device, non_blocking=True) for part in batch)
        return [images.to(memory_format=self.format), *rest]


def means(totals: torch.Tensor) -> list[float]:
    """Sums followed by their count, as means over all processes."""
    if WORLD > 1:
        dist.all_reduce(totals)
    return (totals[:-1] / totals[-1]).tolist()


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
    if RANK:
        dist.barrier()  # the first process downloads and builds, while the others wait
    train, test, classes = open_data(options)
    if WORLD > 1 and not RANK:
        dist.barrier()
    sampler: DistributedSampler = DistributedSampler(train, WORLD, RANK, seed=options.seed)
    loading = {
        "batch_size": options.batch_size,
        "num_workers": options.workers,
        "pin_memory": device.type == "cuda",
    }
    collate = oc.collate if isinstance(train, oc.SuperpixelDataset) else None
    # A last batch of a few images would give a noisy step, and noisy batch norm statistics.
    whole = len(sampler) >= options.batch_size
    train_loader = DataLoader(
        train, sampler=sampler, collate_fn=collate, drop_last=whole, **loading
    )
    test_loader = DataLoader(test, sampler=range(RANK, len(test), WORLD), **loading)

    run = Run(options, classes, device)
    log = resume(options, run.stateful)
    for epoch in range(len(log) + 1, options.epochs + 1):
        # Seeding each epoch makes a resumed run equal one that was never stopped.
        torch.manual_seed(hash((options.seed, epoch, RANK)) % 2**32)
        sampler.set_epoch(epoch)
        trained = run.train_epoch(train_loader, epoch)
        scored = epoch % options.evaluate_every == 0 or epoch == options.epochs
        scores = run.evaluate(test_loader) if scored else dict.fromkeys(SCORES, math.nan)
        log.append({"epoch": epoch, **scores, **trained})
        if not RANK:
            save(options, run.stateful, log)
            print("  ".join(f"{name} {value:.4g}" for name, value in log[-1].items()), flush=True)
    if not RANK:
        served = ""
        if isinstance(train, oc.SuperpixelDataset) and train.hits:
            served = f", {train.hit_rate:.1%} of views from the cache"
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

"""Train a classifier with one of the mixers or their rivals. Run it again to resume.

python examples/train.py --dataset cub --root data --model resnet18 --mix superpixel-cutmix
python examples/train.py --dataset folder --root photos --pretrained --mix object-cutmix
torchrun --nproc-per-node 4 examples/train.py --dataset cub --pretrained --amp
"""

import math
import os
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.nn.functional as F
from checkpoints import Stateful, resume, save
from methods import METHODS, make_mixer
from options import parse_options
from recipes import make_model
from splits import open_data
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
from tqdm import tqdm

import occamix_cache as oc

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
WARM_UP = 0.05  # of a cosine schedule
SCORES = "test_loss", "accuracy"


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
        self.model = model.to(device, memory_format=self.format)  # type: ignore[call-overload]
        self.mix = make_mixer(options, self.model, classes, device)
        self.optimizer = torch.optim.SGD(
            [parameter for parameter in model.parameters() if parameter.requires_grad],
            options.lr,
            options.momentum,
            weight_decay=options.weight_decay,
            nesterov=options.nesterov,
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
        return {name: getattr(self, name) for name in ("model", "optimizer", "scaler", "mix")}

    def train_epoch(self, loader: DataLoader, epoch: int) -> dict[str, float]:
        self.shared.train()
        if isinstance(self.mix, oc.Mixer):
            unmixed = int(METHODS[self.options.mix].unmixed * self.options.epochs)
            self.mix.mixup_enabled = epoch <= self.options.epochs - unmixed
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
        def model(images: Tensor) -> Tensor:
            watch.lap("mix")
            return self.shared(images)

        return self.mix.loss(batch, by=self.options.loss, model=model)

    def _to_device(self, batch: Sequence[Tensor]) -> list[Tensor]:
        in_background = self.device.type == "cuda"
        images, *rest = (part.to(self.device, non_blocking=in_background) for part in batch)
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
        # With each epoch seeded, a resumed run draws what one that was never stopped would.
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

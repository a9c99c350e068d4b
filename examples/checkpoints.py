"""A run's folder: its checkpoint, and its log with a row for each epoch."""

import csv
import sys
from argparse import Namespace
from collections.abc import Mapping

import torch
from options import identity
from torch import nn

from occamix_cache import Mixer

Stateful = Mapping[str, nn.Module | torch.optim.Optimizer | torch.GradScaler | Mixer]


def resume(options: Namespace, stateful: Stateful) -> list[dict[str, float]]:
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


def save(options: Namespace, stateful: Stateful, log: list[dict[str, float]]) -> None:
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

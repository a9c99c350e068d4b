"""Time the viewer's previews on CUB, through the command and through Python."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import timm
import torch
from common import COMMAND, header, row, run, run_sections, side_by_side

import occamix_cache as oc


def brightness(images: torch.Tensor) -> torch.Tensor:
    """Stands in for a model: reading stored attention costs the same whatever made it."""
    return images.mean(1)


def pages(root: Path, scratch: Path) -> None:
    """The command's time includes importing torch, and for a model timm."""
    birds = oc.open_dataset("cub", root)
    plain = oc.build_cache(birds, scratch / "plain.h5", progress=False).path
    ranked = oc.build_cache(birds, scratch / "ranked.h5", attention=brightness, progress=False).path
    model, weights = timm.create_model("resnet18", num_classes=200), scratch / "weights.pt"
    torch.save(model.state_dict(), weights)
    kinds: dict[str, tuple[Path, list[str], Callable[..., str]]] = {
        "Maps alone": (plain, [], oc.render_page),
        "`--preview`": (plain, ["--preview"], partial(oc.render_page, preview=True)),
        "Stored attention": (ranked, [], oc.render_page),
        "`--model resnet18`": (
            plain,
            ["--model", "resnet18", "--checkpoint", str(weights)],
            partial(oc.render_page, model=model),
        ),
    }
    oc.render_page(plain, model=model, max_images=2)  # loads the drawing code

    header("Page", "Images", "Command, s", "Python, s", "MB")
    for name, (cache, flags, render) in kinds.items():
        for count in 6, 100:
            jobs = {
                "command": partial(run, COMMAND, "inspect", cache, "--max-images", count, *flags),
                "python": partial(render, cache, max_images=count),
            }
            times = [f"{seconds[0]:.1f}" for seconds in side_by_side(jobs, 1, warm=False).values()]
            row(name, count, *times, f"{cache.with_suffix('.html').stat().st_size / 1e6:.1f}")


if __name__ == "__main__":
    run_sections(__doc__, {"pages": pages})

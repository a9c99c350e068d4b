"""The whole job on scikit-image's photographs: build, wrap, train a little, and draw the mixes."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms as T

from occamix_cache import (
    SuperpixelCutMix,
    SuperpixelDataset,
    build_cache,
    collate,
    draw_batch,
    open_dataset,
)


def small_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in ((3, 16), (16, 32), (32, 64), (64, 64), (64, 64)):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def main(folder: Path = Path("demo")) -> None:
    torch.manual_seed(0)
    photos = open_dataset("sample")
    transform = T.Compose(
        [T.RandomResizedCrop(224, scale=(0.5, 1)), T.RandomHorizontalFlip(), T.ToTensor()]
    )
    print(build_cache(photos, folder / "sample.h5", transform=transform, q_range=(30, 100)))

    train = SuperpixelDataset(photos, folder / "sample.h5", transform=transform)
    loader = DataLoader(train, batch_size=5, shuffle=True, collate_fn=collate)
    model = small_network(len(photos.classes))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    mix = SuperpixelCutMix(model)

    for epoch in range(1, 21):
        total = 0.0
        for batch in loader:
            loss = mix.loss(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        if epoch == 1 or epoch % 5 == 0:
            print(f"Epoch {epoch:2}: loss {total / len(loader):.2f}")

    draw_batch(batch, mix.details(batch)).save(folder / "mixes.png")
    print(f"{train.hit_rate:.0%} of the views came from the cache. See {folder / 'mixes.png'}")


if __name__ == "__main__":
    main()

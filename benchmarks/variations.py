"""Any number of distinct 32 px photographs, made from CIFAR-100 as they are asked for."""

import pickle
from pathlib import Path

import numpy as np
from PIL import Image

from occamix_cache import open_dataset


class Variations:
    """`split` is a count, or `COUNT+` for the same images with every hundredth one changed."""

    def __init__(self, root: str, split: str) -> None:
        self.pixels = open_dataset("cifar100", root).pixels[:1500].copy()
        self.count, self.changed = int(split.rstrip("+")), split.endswith("+")

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        pixels = self.pixels[index % len(self.pixels)].copy()
        pixels[0, 0] = list(index.to_bytes(3))
        if self.changed and index % 100 == 0:
            pixels = pixels[::-1]
        return Image.fromarray(pixels), index % 100

    def save_as_cifar(self, folder: Path) -> None:
        data = np.array([self[index][0] for index in range(self.count)]).transpose(0, 3, 1, 2)
        batch = {
            "data": data.reshape(self.count, -1),
            "fine_labels": [index % 100 for index in range(self.count)],
            "filenames": ["variation.png"] * self.count,
        }
        folder.mkdir()
        (folder / "train").write_bytes(pickle.dumps(batch, 4))
        (folder / "meta").write_bytes(
            pickle.dumps({"fine_label_names": list(map(str, range(100)))})
        )

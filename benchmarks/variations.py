"""Any number of distinct 32 px photographs, made from CIFAR-100 as they are asked for."""

import pickle
from pathlib import Path

import numpy as np
from PIL import Image

from occamix_cache import open_dataset


class Variations:
    """`split` is a count, and then any of these words, joined by "+".

    changed: every hundredth image differs. shuffled: the order differs. broken: the last image but
    one cannot be read, which stops a build just before its end.
    """

    def __init__(self, root: str, split: str) -> None:
        cifar = open_dataset("cifar100", root)
        self.pixels = np.array([cifar[index][0] for index in range(min(1500, len(cifar)))])
        count, *self.words = split.split("+")
        self.count = int(count)
        self.order = np.arange(self.count)
        if "shuffled" in self.words:
            np.random.default_rng(0).shuffle(self.order)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        if "broken" in self.words and index == self.count - 2:
            raise OSError("unreadable on purpose")
        index = int(self.order[index])
        pixels = self.pixels[index % len(self.pixels)].copy()
        pixels[0, 0] = list(index.to_bytes(3))
        if "changed" in self.words and index % 100 == 0:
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

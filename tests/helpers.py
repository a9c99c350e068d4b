"""Photographs, dataset layouts and other things that the tests make for themselves."""

import functools
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.io import savemat
from torch import nn

from occamix_cache import open_dataset

REPOSITORY = Path(__file__).parents[1]
COMMAND = str(Path(sys.executable).with_name("occamix-cache"))
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
SMALL = {"q_range": (15, 40), "size": 48, "min_crop": 0.5, "workers": 1, "progress": False}


@functools.cache
def bundled(number):
    return open_dataset("sample")[number][0]


def photo(number, size=(80, 60)):
    """A different crop of a real photograph for each number."""
    source = bundled(number % 5)
    left, top = number // 5 % 40, number // 200
    return source.resize(size, Image.Resampling.BILINEAR, (left, top, left + 250, top + 250))


def photos(count, size=(80, 60), start=0):
    return [(photo(number, size), number % 3) for number in range(start, start + count)]


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def make_folder(root, count=9, size=(80, 60)):
    for number in range(count):
        save(photo(number, size), root / f"class{number % 3}" / f"{number:04}.png")
    return root


def make_cub(home, count=8):
    """Odd ids are for training. The lists are not in the order of the names."""
    classes = ["001.Albatross", "002.Auklet"]
    keys = [f"{classes[n * 2 // count]}/bird_{99 - n}.jpg" for n in range(count)]
    for number, key in enumerate(keys):
        save(photo(number), home / "images" / key)
    tables = {
        "images.txt": keys,
        "classes.txt": classes,
        "image_class_labels.txt": [n * 2 // count + 1 for n in range(count)],
        "train_test_split.txt": [1 - n % 2 for n in range(count)],
    }
    for name, values in tables.items():
        (home / name).write_text("".join(f"{n} {value}\n" for n, value in enumerate(values, 1)))
    return keys


def make_dogs(images, lists):
    keys = [f"n0208{n // 4}000-breed{n // 4}/dog_{n}.jpg" for n in range(8)]
    for number, key in enumerate(keys):
        save(photo(number), images / key, format="PNG" if number == 0 else "JPEG")
    lists.mkdir(parents=True, exist_ok=True)
    for split, start in (("train", 0), ("test", 1)):
        table = {
            "file_list": np.array(keys[start::2], object)[:, None],
            "labels": [[1], [1], [2], [2]],
        }
        savemat(lists / f"{split}_list.mat", table)
    return keys


def make_cifar(home):
    home.mkdir(parents=True, exist_ok=True)
    for split, start in (("train", 0), ("test", 6)):
        pixels = np.array([photo(start + n, (32, 32)) for n in range(6)])
        batch = {
            "data": pixels.transpose(0, 3, 1, 2).reshape(6, -1),
            "fine_labels": [0, 1, 2] * 2,
            "filenames": ["same.png"] * 6,
        }
        (home / split).write_bytes(pickle.dumps(batch, protocol=4))
    (home / "meta").write_bytes(pickle.dumps({"fine_label_names": ["apple", "bee", "cup"]}))


def make_voc(home, lists):
    lists.mkdir(parents=True, exist_ok=True)
    objects = {
        "motorbikes": "motorbikeSide",
        "bicycles": "bicycle",
        "people": "person",
        "cars": "car",
    }
    for number, (name, label) in enumerate(objects.items()):
        for offset, split in enumerate(("train", "val", "test1")):
            stem = f"source{number}/{split}"  # stems repeat across folders
            save(photo(3 * number + offset), home / f"VOC2005_1/PNGImages/{stem}.png")
            annotation = home / f"VOC2005_1/Annotations/{stem}.txt"
            annotation.parent.mkdir(parents=True, exist_ok=True)
            annotation.write_text(f'Objects with ground truth : 1 {{ "PAS{label}" }}\n')
            (lists / f"imgset_VOC{name}_{split}.txt").write_text(
                f"VOC2005_1/Annotations/{stem}.txt\n"
            )


def make_all_datasets(root):
    make_cub(root / "CUB_200_2011", 16)
    make_dogs(root / "stanford_dogs/Images", root / "stanford_dogs")
    make_cifar(root / "cifar-100-python")
    make_voc(root / "voc2005", root / "voc2005/imgsets")
    return root


def seed_everything(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def tiny_network(classes=3):
    """Shrinks images eight times."""
    layers = []
    for before in (3, 8, 8):
        layers += [nn.Conv2d(before, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, classes))


def run(*arguments, cwd=None, status=0, **environment):
    """Run a program, check its exit status and that it shows no traceback; give its output."""
    done = subprocess.run(
        list(map(str, arguments)),
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    output = done.stdout + done.stderr
    assert done.returncode == status, output
    assert "Traceback" not in output, output
    return output


def command(*arguments, **options):
    return run(COMMAND, *arguments, **options)


def flip_bit(path, byte, bit=0):
    with open(path, "r+b") as file:
        file.seek(byte)
        value = file.read(1)[0]
        file.seek(byte)
        file.write(bytes([value ^ 1 << bit]))


def damage(path, row):
    """Spoil every map of a row."""
    import h5py

    with h5py.File(path) as file:
        labels = file["labels"]
        chunks = [labels.id.get_chunk_info_by_coord((row, k, 0, 0)) for k in range(labels.shape[1])]
    for chunk in chunks:
        flip_bit(path, chunk.byte_offset + chunk.size // 2)

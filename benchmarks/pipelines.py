"""Training pipelines as users write them, with classes and functions of their own."""

import random
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torchvision import transforms as T
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

Transform = Callable[[Image.Image], object]
NORMALISE = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Preset:
    """A class around a `Compose`, like the preset in torchvision's reference scripts."""

    def __init__(self, size: int, on_tensors: bool = False) -> None:
        steps = [v2.RandomResizedCrop(size), v2.RandomHorizontalFlip(), v2.TrivialAugmentWide()]
        steps.insert(0 if on_tensors else len(steps), v2.PILToTensor())
        finish = [v2.ToDtype(torch.float32, True), v2.Normalize(NORMALISE.mean, NORMALISE.std)]
        self.transforms = v2.Compose([*steps, *finish, v2.RandomErasing(0.1), v2.ToPureTensor()])

    def __call__(self, image: Image.Image) -> torch.Tensor:
        return self.transforms(image)


class OneOfThree:
    """Grey, solarised or blurred, as in DeiT III."""

    def __call__(self, image: Image.Image) -> Image.Image:
        blur = ImageFilter.GaussianBlur(random.uniform(0.1, 2))
        return random.choice([T.Grayscale(3), ImageOps.solarize, lambda x: x.filter(blur)])(image)


class Cutout:
    """Multiplies a tensor, in place, by a mask with a square hole."""

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        mask, reach = np.ones(image.shape[1:], np.float32), image.shape[1] // 4
        y, x = np.random.randint(mask.shape)
        mask[max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach] = 0
        return image.mul_(torch.from_numpy(mask))


class Policy:
    """Two of AutoAugment's operations, written on Pillow."""

    def __call__(self, image: Image.Image) -> Image.Image:
        for _ in range(2):
            image = random.choice(self.operations(random.uniform(-1, 1)))(image)
        return image

    def operations(self, amount: float) -> list[Callable[[Image.Image], Image.Image]]:
        def affine(*matrix: float) -> Callable[[Image.Image], Image.Image]:
            return lambda x: x.transform(x.size, Image.Transform.AFFINE, matrix, fillcolor="grey")

        def rotate(image: Image.Image) -> Image.Image:
            turned = image.convert("RGBA").rotate(30 * amount)
            return Image.composite(turned, Image.new("RGBA", image.size, "grey"), turned).convert(
                "RGB"
            )

        def enhance(kind: Callable) -> Callable[[Image.Image], Image.Image]:
            return lambda x: kind(x).enhance(1 + 0.9 * amount)

        kinds = ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast
        return [
            *(affine(1, 0.3 * amount, 0, 0, 1, 0), affine(1, 0, 0, 0, 1, 10 * amount), rotate),
            *map(enhance, (*kinds, ImageEnhance.Sharpness)),
            *(ImageOps.autocontrast, ImageOps.equalize, ImageOps.invert, ImageOps.solarize),
            lambda x: ImageOps.posterize(x, 4),
        ]


def _as_rgb(image: Image.Image) -> Image.Image:
    return image.convert("RGB")


def home_made(size: int = 224) -> dict[str, Transform]:
    crop, flip, finish = (
        T.RandomResizedCrop(size),
        T.RandomHorizontalFlip(),
        [T.ToTensor(), NORMALISE],
    )
    padded = [T.Resize(size), T.RandomCrop(size, padding=size // 8), flip]
    reflected = [T.Resize(size), T.RandomCrop(size, padding=4, padding_mode="reflect"), flip]
    bicubic = T.Resize(size, T.InterpolationMode.BICUBIC)
    return {
        "torchvision's reference preset": Preset(size),
        "the same on tensors": Preset(size, on_tensors=True),
        "DeiT's three augmentations": T.Compose(
            [*reflected, OneOfThree(), T.ColorJitter(0.3, 0.3, 0.3), *finish]
        ),
        "a home-made Cutout": T.Compose([*padded, *finish, Cutout()]),
        "a home-made CIFAR policy": T.Compose([*padded, Policy(), finish[0], Cutout(), NORMALISE]),
        "CLIP's transform": T.Compose([bicubic, T.CenterCrop(size), _as_rgb, *finish]),
        "`Lambda(TF.hflip)`": T.Compose([crop, T.Lambda(TF.hflip), *finish]),
    }

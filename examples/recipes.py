"""The paper's views, schedules and models. docs/comparing.md lists what it leaves open."""

from typing import NamedTuple

import timm
from torch import Tensor, nn
from torchvision import transforms as T

from occamix_cache import PRESETS, OcCaMixError

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MODELS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "resnext50": "resnext50_32x4d.a1h_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
    "mobilenet_v2": "mobilenetv2_100.ra_in1k",
}
SMALL_WIDTHS = {"small": 16, "small-wide": 32}


class Recipe(NamedTuple):
    batch_size: int
    lr: float
    lr_step: int  # epochs between divisions by ten
    epochs: int
    grid: int  # GridMix's cells along a side
    q_range: tuple[int, int]
    top_n: int | None


_SCHEDULES = {
    "cub": (8, 0.001, 40, 100, 14),
    "dogs": (16, 0.01, 40, 100, 14),
    "cifar100": (32, 0.01, 60, 200, 4),
    "cifar100-224": (32, 0.002, 40, 100, 7),
    "voc2005": (8, 0.0001, 40, 100, 7),
}
_LIGHT_MODELS_ON_CUB = {"efficientnet_b0": 0.005, "mobilenet_v2": 0.002}


def recipe_for(dataset: str, model: str) -> Recipe:
    if dataset not in PRESETS:
        return Recipe(32, 0.01, 40, 100, 7, (30, 100), None)
    recipe = Recipe(*_SCHEDULES[dataset], PRESETS[dataset].q_range, PRESETS[dataset].top_n)
    if dataset == "cub" and model in _LIGHT_MODELS_ON_CUB:
        lr = _LIGHT_MODELS_ON_CUB[model]
        return recipe._replace(batch_size=16, lr=lr, grid=7, q_range=(25, 75), top_n=6)
    return recipe


def transform_for(
    dataset: str, *, train: bool, size: int | None = None, min_crop: float | None = None
) -> T.Compose:
    """The paper's view, unless given the input's side or a random resized crop's least area."""
    size = size or view_size(dataset)
    outer, flip = round(size * 256 / 224), T.RandomHorizontalFlip()
    square, centre = T.Resize((outer, outer)), T.CenterCrop(size)
    turned = [square, T.RandomRotation(15), centre], [square, centre]
    training, testing = {
        "cub": ([square, T.RandomCrop(size), flip], [square, centre]),
        "dogs": ([T.RandomResizedCrop(size, ratio=(1, 1.3)), flip], [T.Resize(outer), centre]),
        "cifar100": ([T.RandomCrop(size, padding=size // 8), flip], []),
        "cifar100-224": turned,
        "voc2005": turned,
        "folder": ([T.RandomResizedCrop(size, scale=(0.35, 1)), flip], [T.Resize(outer), centre]),
    }[dataset if dataset in PRESETS else "folder"]
    if min_crop:
        training = [T.RandomResizedCrop(size, scale=(min_crop, 1)), flip]
    first = [T.Resize(size)] if dataset == "cifar100" and size != 32 else []
    return T.Compose(
        [*first, *(training if train else testing), T.ToTensor(), T.Normalize(MEAN, STD)]
    )


def view_size(dataset: str) -> int:
    return 32 if dataset == "cifar100" else 224


def make_model(name: str, size: int, *, pretrained: bool, classes: int | None = None) -> nn.Module:
    """One of the paper's five, a small one, or any timm name. `classes=None` keeps timm's head."""
    if name in SMALL_WIDTHS:
        if pretrained:
            raise OcCaMixError(
                f"The {name} model has no pretrained weights. Leave out --pretrained."
            )
        return SmallNet(classes or 100, SMALL_WIDTHS[name])
    name = MODELS.get(name, name)
    if not timm.is_model(name):
        raise OcCaMixError(
            f"Expected small, {', '.join(MODELS)} or a name in timm.list_models() as the model, "
            f"but found {name!r}."
        )
    has_positions = timm.get_pretrained_cfg_value(name, "fixed_input_size")
    sized = {"img_size": size} if has_positions else {}
    model = timm.create_model(name, pretrained=pretrained, num_classes=classes, **sized)
    if size <= 64 and not has_positions:
        _shrink_less(model)
    return model


def _shrink_less(model: nn.Module) -> None:
    """The CIFAR stem: 32x32 images end as a 4x4 feature map, and not 1x1."""
    if isinstance(model, timm.models.ResNet):
        model.conv1 = nn.Conv2d(3, model.bn1.num_features, 3, padding=1, bias=False)
        model.maxpool = nn.Identity()
    else:
        strided = [m for m in model.modules() if isinstance(m, nn.Conv2d) and m.stride == (2, 2)]
        for layer in strided[:2]:
            layer.stride = (1, 1)


class SmallNet(nn.Module):
    """Six convolutions for 32 px images, ending in a 4x4 grid. It trains in minutes on a CPU."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _convolution(3, width, 1),
            _convolution(width, 2 * width, 2),
            _convolution(2 * width, 4 * width, 2),
            _Residual(*_convolution(4 * width, 4 * width, 1)),
            _convolution(4 * width, 8 * width, 2),
            _Residual(*_convolution(8 * width, 8 * width, 1)),
        )
        self.fc = nn.Linear(8 * width, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(self.features(images).mean((2, 3)))


class _Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def _convolution(before: int, after: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))

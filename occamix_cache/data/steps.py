"""The steps of torchvision and timm whose effect on geometry is known. No other is trusted."""

from collections.abc import Sequence
from enum import Enum
from types import FunctionType


class Role(Enum):
    COLOUR = "moves no pixel"
    GEOMETRY = "moves pixels only through torchvision's functions"
    SEQUENCE = "runs other steps in order"
    CONTAINER = "chooses among other steps"
    TIMM_OPERATION = "calls one function on a Pillow image"


_TORCHVISION = {
    Role.COLOUR: """
        ColorJitter ConvertImageDtype GaussianBlur GaussianNoise Grayscale Identity JPEG Normalize
        PILToTensor RGB RandomAdjustSharpness RandomAutocontrast RandomChannelPermutation
        RandomEqualize RandomErasing RandomGrayscale RandomInvert RandomPhotometricDistort
        RandomPosterize RandomSolarize ToDtype ToImage ToPILImage ToPureTensor ToTensor""",
    Role.GEOMETRY: """
        AutoAugment CenterCrop Pad RandAugment RandomAffine RandomCrop RandomHorizontalFlip
        RandomPerspective RandomResize RandomResizedCrop RandomRotation RandomShortestSize
        RandomVerticalFlip RandomZoomOut Resize ScaleJitter TrivialAugmentWide""",
    Role.SEQUENCE: "Compose",
    Role.CONTAINER: "RandomApply RandomChoice RandomOrder",
}
_TIMM = {
    Role.COLOUR: "MaybePILToTensor MaybeToTensor RandomErasing ToNumpy ToTensor",
    Role.GEOMETRY: """
        CenterCropOrPad RandomCropOrPad RandomPad RandomResizedCropAndInterpolation
        ResizeKeepRatio TrimBorder""",
    Role.CONTAINER: "AutoAugment RandAugment",
    Role.TIMM_OPERATION: "AugmentOp",
}
_TORCH = {Role.COLOUR: "Identity", Role.SEQUENCE: "Sequential"}
_ROLES = {
    (library, name): role
    for library, roles in (("torchvision", _TORCHVISION), ("timm", _TIMM), ("torch", _TORCH))
    for role, names in roles.items()
    for name in names.split()
}

TIMM_COLOUR_FUNCTIONS = {
    *("auto_contrast", "brightness", "color", "contrast", "desaturate", "equalize", "invert"),
    *("gaussian_blur", "gaussian_blur_rand", "posterize", "sharpness", "solarize", "solarize_add"),
}
TIMM_GEOMETRY_FUNCTIONS = {
    *("rotate", "shear_x", "shear_y"),
    *("translate_x_abs", "translate_x_rel", "translate_y_abs", "translate_y_rel"),
}


def library_of(thing: object) -> str:
    return getattr(thing, "__module__", "").partition(".")[0]


def role_of(kind: type) -> Role | None:
    """A subclass has its parent's role only if it adds no behaviour."""
    for base in kind.__mro__:
        if role := _ROLES.get((library_of(base), base.__name__)):
            return role
        behaviour = FunctionType | staticmethod | classmethod | property
        added = {name for name, value in vars(base).items() if isinstance(value, behaviour)}
        if added - {"__init__", "__repr__"}:
            break
    return None


def name_of(step: object) -> str:
    if function := getattr(step, "lambd", None):
        return f"Lambda({name_of(function)})"
    return getattr(step, "__name__", type(step).__name__)


def is_declared(step: object, colour_only: Sequence[object]) -> bool:
    """Whether the user has named this step, its class, or the function of its `Lambda`."""
    names = step, type(step), getattr(step, "lambd", step)
    return any(name is declared for name in names for declared in colour_only)

"""Call a user's transform as they would, and find the geometry of the view that it makes.

Nothing is trusted for the name of its class. For the length of the call, the libraries' lowest
image functions are watched (patches.py), and each image is recorded or checked (recorder.py).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..adapters.protocols import Transform
from ..errors import OcCaMixError
from ..pixels import ImageLike
from . import albumentations, pillow, torchvision
from .geometry import Geometry
from .patches import Patches
from .recorder import Normalisation, Recorder, active, is_image, unmoved, watched
from .steps import declaring

_watching = Patches(lambda: (*pillow.PATCHES, *torchvision.PATCHES, *albumentations.patches()))
_to_array: Transform = watched(np.array, unmoved)


class Followed(NamedTuple):
    view: ImageLike
    geometry: Geometry
    normalisation: Normalisation | None


def follow(
    transforms: Sequence[Transform], image: ImageLike, colour_only: Sequence[object] = ()
) -> Followed:
    """Run the transforms in order on the image."""
    if colour_only:
        with declaring(transforms, colour_only) as declared:
            return follow(declared, image)
    if isinstance(image, Image.Image):
        image.load()
    recorder = Recorder(image)
    token = active.set(recorder)
    try:
        with _watching:
            for transform in transforms:
                if not albumentations.is_pipeline(transform):
                    image = transform(image)
                else:
                    array = image if isinstance(image, np.ndarray) else _to_array(image)
                    image = transform(image=array)["image"]
    finally:
        active.reset(token)
    if not is_image(image):
        shape = tuple(getattr(image, "shape", ()))
        raise OcCaMixError(
            f"Expected the transform to give one image, but found {type(image).__name__}"
            f"{shape or ''}. For several views of an image, call a SuperpixelTransform for each."
        )
    return Followed(image, recorder.geometry_of(image), recorder.normalisation)

"""What Pillow's functions do to geometry. torchvision and timm call these for a Pillow image."""

from collections.abc import Callable, Sequence
from functools import partial

from PIL import Image, ImageFilter

from ..pixels import size_of
from .geometry import Geometry, Size
from .patches import Patch, Wrap
from .recorder import (
    Recorder,
    Rule,
    active,
    blank,
    intercepted,
    is_blank,
    is_image,
    unmoved,
    watched,
)

_Box = Sequence[float]  # left, top, right, bottom
_TRANSPOSES: dict[int, Sequence[Callable[[Geometry], Geometry]]] = {
    Image.Transpose.FLIP_LEFT_RIGHT: [Geometry.flipped_horizontally],
    Image.Transpose.FLIP_TOP_BOTTOM: [Geometry.flipped_vertically],
    Image.Transpose.ROTATE_90: [Geometry.transposed, Geometry.flipped_vertically],
    Image.Transpose.ROTATE_180: [Geometry.flipped_horizontally, Geometry.flipped_vertically],
    Image.Transpose.ROTATE_270: [Geometry.transposed, Geometry.flipped_horizontally],
    Image.Transpose.TRANSPOSE: [Geometry.transposed],
    Image.Transpose.TRANSVERSE: [
        Geometry.transposed,
        Geometry.flipped_horizontally,
        Geometry.flipped_vertically,
    ],
}


def _crop(geometry: Geometry, new_size: Size, box: _Box | None = None) -> Geometry:
    left, top = (0, 0) if box is None else box[:2]
    return geometry.cropped(round(top), round(left), new_size)


def _resize(
    geometry: Geometry,
    new_size: Size,
    size: object,
    resample: object = None,
    box: _Box | None = None,
    reducing_gap: float | None = None,
) -> Geometry:
    height, width = new_size
    if box is None:
        return geometry.resized(new_size)
    left, top, right, bottom = box
    down, across = (bottom - top) / height, (right - left) / width
    return geometry.reframed(top, left, down, across, new_size)


def _transpose(geometry: Geometry, new_size: Size, method: int) -> Geometry:
    for move in _TRANSPOSES[method]:
        geometry = move(geometry)
    return geometry


def _transform(
    geometry: Geometry,
    new_size: Size,
    size: object,
    method: object,
    data: Sequence[float] = (),
    resample: object = None,
    fill: object = None,
    fillcolor: object = None,
) -> Geometry | None:
    height, width = new_size
    if method == Image.Transform.AFFINE:
        matrix = (*data[:6], 0, 0)
    elif method == Image.Transform.PERSPECTIVE:
        matrix = (*data[:8],)
    elif method == Image.Transform.EXTENT:
        left, top, right, bottom = data
        matrix = (right - left) / width, 0, left, 0, (bottom - top) / height, top, 0, 0
    else:
        return None
    return geometry.transformed([float(term) for term in matrix], new_size)


def _filter(geometry: Geometry, new_size: Size, filter: object) -> Geometry | None:
    """Pillow's own filters are centred. A `Kernel` need not be."""
    kind = filter if isinstance(filter, type) else type(filter)
    is_centred = kind.__module__ == ImageFilter.__name__ and kind is not ImageFilter.Kernel
    return geometry if is_centred else None


def _point(geometry: Geometry, new_size: Size, lut: object, mode: object = None) -> Geometry | None:
    return None if isinstance(lut, Image.ImagePointHandler) else geometry


def _new(
    recorder: Recorder, new: Callable[..., Image.Image], /, *args: object, **kwargs: object
) -> Image.Image:
    image = new(*args, **kwargs)
    if 0 not in image.size:
        recorder.record(image, blank(size_of(image)))
    return image


def _split(
    recorder: Recorder, split: Callable[..., Sequence[Image.Image]], image: Image.Image
) -> Sequence[Image.Image]:
    geometry, bands = recorder.geometry_of(image), split(image)
    for band in bands:
        recorder.record(band, geometry)
    return bands


def _combine(recorder: Recorder, result: Image.Image, parts: Sequence[Image.Image]) -> Image.Image:
    """Images that are combined pixel by pixel keep the geometry that they all have."""
    geometries = [recorder.geometry_of(part) for part in parts]
    first, *others = [geometry for geometry in geometries if not is_blank(geometry)] or geometries
    if all(other == first for other in others):
        recorder.record(result, first)
    return result


def _blend(
    recorder: Recorder,
    blend: Callable[..., Image.Image],
    im1: Image.Image,
    im2: Image.Image,
    alpha: float,
) -> Image.Image:
    return _combine(recorder, blend(im1, im2, alpha), (im1, im2))


def _merge(
    recorder: Recorder, merge: Callable[..., Image.Image], mode: str, bands: Sequence[Image.Image]
) -> Image.Image:
    return _combine(recorder, merge(mode, bands), bands)


def _paste(
    recorder: Recorder,
    paste: Callable[..., None],
    target: Image.Image,
    im: object,
    box: Sequence[int] | Image.Image | None = None,
    mask: Image.Image | None = None,
) -> None:
    """An image pasted on a blank one is padded. Any other paste is left to be checked."""
    if is_image(im) and is_image(target) and is_blank(recorder.geometry_of(target)):
        geometry, size = recorder.geometry_of(im), size_of(target)
        paste(target, im, box, mask)
        left, top = (0, 0) if box is None or isinstance(box, Image.Image) else box[:2]
        if (top, left, size) != (0, 0, geometry.size):
            geometry = geometry.cropped(-top, -left, size)
        recorder.record(target, geometry)
    else:
        recorder.expose(target)
        paste(target, im, box, mask)


def _only_reads(
    recorder: Recorder, function: Callable[..., object], /, *args: object, **kwargs: object
) -> object:
    return function(*args, **kwargs)


def _guarded(pixels: property) -> property:
    """Pillow keeps an image's pixels in `im`, so no code can change them without coming here."""
    read, write = pixels.__get__, pixels.__set__

    def get(image: Image.Image) -> object:
        if (recorder := active.get()) is not None and not recorder.busy:
            recorder.expose(image)
        return read(image)

    def put(image: Image.Image, value: object) -> None:
        if (recorder := active.get()) is not None and not recorder.busy:
            recorder.expose(image)
        write(image, value)

    return property(get, put)


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("convert", "copy", "getchannel"), unmoved),
    "crop": _crop,
    "filter": _filter,
    "point": _point,
    "resize": _resize,
    "transform": _transform,  # which `rotate` calls
    "transpose": _transpose,
}
_METHODS: dict[str, Wrap] = {
    **{name: partial(watched, rule=rule) for name, rule in _RULES.items()},
    "histogram": partial(intercepted, handler=_only_reads),
    "paste": partial(intercepted, handler=_paste),
    "split": partial(intercepted, handler=_split),
    "im": _guarded,  # type: ignore[dict-item]
}
_FUNCTIONS: dict[str, Wrap] = {
    "blend": partial(intercepted, handler=_blend),
    "merge": partial(intercepted, handler=_merge),
    "new": partial(intercepted, handler=_new),
}
PATCHES = Patch(Image.Image, "PIL", _METHODS), Patch(Image, "PIL", _FUNCTIONS)

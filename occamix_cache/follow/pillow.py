"""What Pillow's functions do to geometry. torchvision and timm call these for a Pillow image."""

from collections.abc import Callable, Sequence

from PIL import Image, ImageFilter

from ..pixels import is_image, size_of
from .geometry import Geometry, Size
from .recorder import Arguments, Finish, Recorder, Rule, Watcher, blank, by_rule, is_blank, unmoved

_Box = Sequence[float] | None  # left, top, right, bottom
_ACROSS, _DOWN = Geometry.flipped_horizontally, Geometry.flipped_vertically
_TRANSPOSES: dict[int, Sequence[Callable[[Geometry], Geometry]]] = {
    Image.Transpose.FLIP_LEFT_RIGHT: [_ACROSS],
    Image.Transpose.FLIP_TOP_BOTTOM: [_DOWN],
    Image.Transpose.ROTATE_90: [Geometry.transposed, _DOWN],
    Image.Transpose.ROTATE_180: [_ACROSS, _DOWN],
    Image.Transpose.ROTATE_270: [Geometry.transposed, _ACROSS],
    Image.Transpose.TRANSPOSE: [Geometry.transposed],
    Image.Transpose.TRANSVERSE: [Geometry.transposed, _ACROSS, _DOWN],
}


def _crop(geometry: Geometry, new_size: Size, box: _Box, **_: object) -> Geometry:
    left, top = (0, 0) if box is None else box[:2]
    return geometry.cropped(_rounded(top), _rounded(left), new_size)


def _rounded(edge: float) -> int:
    """Pillow's releases round halves differently, so a crop shows what this one does."""
    if edge % 1 != 0.5:
        return round(edge)
    width = Image.new("1", (1, 1)).crop((min(edge, 0), 0, max(edge, 0), 1)).width
    return width if edge > 0 else -width


def _resize(geometry: Geometry, new_size: Size, box: _Box, **_: object) -> Geometry:
    if box is None:
        return geometry.resized(new_size)
    left, top, right, bottom = box
    down, across = (bottom - top) / new_size[0], (right - left) / new_size[1]
    return geometry.reframed(top, left, down, across, new_size)


def _transpose(geometry: Geometry, new_size: Size, method: int, **_: object) -> Geometry:
    for move in _TRANSPOSES[method]:
        geometry = move(geometry)
    return geometry


def _transform(
    geometry: Geometry, new_size: Size, method: object, data: Sequence[float], **_: object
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


def _filter(geometry: Geometry, new_size: Size, filter: object, **_: object) -> Geometry | None:
    """Pillow's own filters are centred. A `Kernel` need not be."""
    kind = filter if isinstance(filter, type) else type(filter)
    is_centred = kind.__module__ == ImageFilter.__name__ and kind is not ImageFilter.Kernel
    return geometry if is_centred else None


def _point(geometry: Geometry, new_size: Size, lut: object, **_: object) -> Geometry | None:
    return None if isinstance(lut, Image.ImagePointHandler) else geometry


def _new(recorder: Recorder, arguments: Arguments) -> Finish:
    return lambda image: recorder.record(image, blank(size_of(image))) if is_image(image) else None


def _split(recorder: Recorder, arguments: Arguments) -> Finish:
    geometry = recorder.geometry_of(arguments["self"])

    def finish(bands: Sequence[Image.Image] | None) -> None:
        for band in bands or ():
            recorder.record(band, geometry)

    return finish


def _combine(recorder: Recorder, parts: Sequence[Image.Image]) -> Finish | None:
    """Images that are combined pixel by pixel keep the geometry that they all have."""
    geometries = [recorder.geometry_of(part) for part in parts]
    shared, *others = [geometry for geometry in geometries if not is_blank(geometry)] or geometries
    if any(other != shared for other in others):
        return None
    return lambda image: recorder.record(image, shared) if is_image(image) else None


def _paste(recorder: Recorder, arguments: Arguments) -> Finish | None:
    """An image pasted on a blank one is padded. Any other paste is left to be checked."""
    ground, image, box = arguments["self"], arguments["im"], arguments["box"]
    if not (is_image(image) and is_image(ground) and is_blank(recorder.geometry_of(ground))):
        return None
    geometry, size = recorder.geometry_of(image), size_of(ground)
    left, top = (0, 0) if box is None or isinstance(box, Image.Image) else box[:2]
    if (top, left, size) != (0, 0, geometry.size):
        geometry = geometry.cropped(-top, -left, size)
    return lambda _: recorder.record(ground, geometry, exposed=True)


def _draft(recorder: Recorder, arguments: Arguments) -> Finish | None:
    """A JPEG that is asked to decode at a smaller size becomes that smaller source."""
    image = arguments["self"]
    if image is not recorder.source:
        return None
    return lambda _: recorder.record(image, Geometry(size_of(image)))


def _expose(recorder: Recorder, arguments: Arguments) -> None:
    recorder.expose(arguments["self"])


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("convert", "copy", "getchannel"), unmoved),
    "crop": _crop,
    "filter": _filter,
    "point": _point,
    "resize": _resize,
    "transform": _transform,  # which `rotate` calls
    "transpose": _transpose,
}
_WATCHERS: dict[str, Watcher] = {
    **{name: by_rule(rule) for name, rule in _RULES.items()},
    "blend": lambda recorder, arguments: _combine(recorder, (arguments["im1"], arguments["im2"])),
    "close": _expose,
    "histogram": lambda recorder, arguments: lambda _: None,  # it only reads
    "im": _expose,
    "merge": lambda recorder, arguments: _combine(recorder, arguments["bands"]),
    "new": _new,
    "paste": _paste,
    "split": _split,
}
WATCHERS = {("PIL.Image", name): watcher for name, watcher in _WATCHERS.items()}
WATCHERS["PIL.JpegImagePlugin", "draft"] = _draft

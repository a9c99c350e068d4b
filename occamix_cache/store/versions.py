"""The libraries that a cache was built with."""

from collections.abc import Mapping

_LIBRARIES = ("occamix-cache", "scikit-image", "numba", "pillow", "h5py")


def current_versions() -> dict[str, str]:
    from importlib.metadata import version

    return {name: version(name) for name in _LIBRARIES} | {"jpeg": _jpeg_library()}


def _jpeg_library() -> str:
    from PIL import features

    if turbo := features.version("libjpeg_turbo"):
        return f"libjpeg-turbo {turbo}"
    return f"libjpeg {features.version('jpg')}"


def compare_decoders(then: Mapping[str, str]) -> str:
    """A sentence if JPEG files may decode differently here than at the build; otherwise ""."""
    now = current_versions()
    name = "jpeg" if "jpeg" in then else "pillow"  # format 1 recorded only Pillow's version
    if then[name] == now[name]:
        return ""
    built, here = (f"Pillow {v[name]}" if name == "pillow" else v[name] for v in (then, now))
    return (
        f"The cache was built with {built}, and this is {here}: two JPEG decoders can give "
        "slightly different pixels for one file."
    )

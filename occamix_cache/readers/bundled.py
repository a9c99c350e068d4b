"""The photographs that ship inside scikit-image, each a class of its own."""

from importlib.resources import files
from pathlib import Path

from .base import PhotoFiles, check_split

_FILES = (
    *("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png"),
    *("ihc.png", "retina.jpg", "camera.png", "coins.png", "hubble_deep_field.jpg"),
)


def open_sample(root: Path, split: str) -> PhotoFiles:
    check_split("the sample", split, ["train"])
    folder = Path(str(files("skimage"))) / "data"
    return PhotoFiles(folder, _FILES, range(len(_FILES)), [Path(name).stem for name in _FILES])

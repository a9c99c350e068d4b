"""Fetch and unpack a dataset's archives."""

import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from ..errors import OcCaMixError


class Archive(NamedTuple):
    url: str
    md5: str
    folder: str = ""  # under the root, for an archive with no top folder of its own


def download(archives: tuple[Archive, ...], root: Path) -> None:
    import pooch

    for archive in archives:
        name, target = archive.url.rpartition("/")[2], root / archive.folder
        try:
            path = pooch.retrieve(archive.url, f"md5:{archive.md5}", name, target, progressbar=True)
        except (OSError, ValueError) as error:
            raise OcCaMixError(
                f"Could not download {archive.url} intact: {error}\n"
                f"Run the command again, or fetch it yourself and unpack it in {target}."
            ) from error
        _unpack(Path(path), target)


def _unpack(path: Path, target: Path) -> None:
    """Unpack aside and then rename, so that an interruption leaves no half of a dataset."""
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=target) as aside:
        with tarfile.open(path) as archive:
            archive.extractall(aside, filter="data")
        for entry in Path(aside).iterdir():
            if not (target / entry.name).exists():
                entry.rename(target / entry.name)

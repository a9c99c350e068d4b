"""Fetch and unpack a dataset's archives."""

import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from ..errors import OcCaMixError

RETRIES = 3


class Archive(NamedTuple):
    url: str
    md5: str
    folder: str = ""  # under the root, for an archive with no top folder of its own


def download(archives: tuple[Archive, ...], root: Path) -> None:
    import pooch

    for archive in archives:
        (site, _, name), target = archive.url.rpartition("/"), root / archive.folder
        registry = {name: f"md5:{archive.md5}"}
        try:
            store = pooch.create(target, f"{site}/", registry=registry, retry_if_failed=RETRIES)
            path = store.fetch(name, progressbar=True)
        except (OSError, ValueError) as error:
            raise OcCaMixError(
                f"Could not download {archive.url} intact: {error}\n"
                f"Try again, or fetch it yourself and unpack it in {target}."
            ) from error
        _unpack(Path(path), target)


def _unpack(path: Path, target: Path) -> None:
    """Unpack aside and then rename, so that an interruption leaves no half of a dataset.

    Only plain files are written. tarfile's own filter for that needs Python 3.11.4.
    """
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=target) as folder:
        aside = Path(folder).resolve()
        with tarfile.open(path) as archive:
            for member in archive:
                if not (file := (aside / member.name).resolve()).is_relative_to(aside):
                    raise OcCaMixError(f"{path} would write outside its folder: {member.name!r}.")
                if member.isfile() and (content := archive.extractfile(member)):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with file.open("wb") as written:
                        shutil.copyfileobj(content, written)
        for entry in aside.iterdir():
            if not (target / entry.name).exists():
                entry.rename(target / entry.name)

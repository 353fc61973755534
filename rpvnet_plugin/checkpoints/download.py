"""Fetching a file. It takes its name only when it is whole and has the right hash."""

import os
import sys
from pathlib import Path

from ..errors import InputError
from ..io.atomic import atomic_path
from ..io.checksum import CHUNK, sha256

PATIENCE = 60  # seconds without a byte
HUGGING_FACE = "https://huggingface.co"


def download(url: str, path: Path, digest: str, remedy: str, if_trusted: str) -> None:
    """Save `url` as `path`, if its SHA-256 begins with `digest`, or else as `unverified(path)`.

    Args:
        remedy: What to do if it cannot be fetched.
        if_trusted: How to use the file if its hash differs.
    """
    import pooch

    fetch = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(), chunk_size=CHUNK, timeout=PATIENCE
    )
    with atomic_path(path) as partial:
        try:
            print(f"Downloading {(url := _find_address(url))}", file=sys.stderr)
            fetch(url, str(partial), None)
        except OSError as error:
            raise InputError(f"cannot download {url} ({error}). {remedy}") from None
        if (found := sha256(partial)).startswith(digest):
            return
        partial.replace(unverified(path))
        raise InputError(
            f"{url} has SHA-256 {found}, but the zoo lists {digest}. Try again; or, if you trust "
            f"it, {if_trusted}. It is kept as {unverified(path)}"
        )


def unverified(path: Path) -> Path:
    """Where a download for `path` is kept if its hash differs. Nothing loads it unasked."""
    return path.with_name(f"unverified-{path.name}")


def _find_address(url: str) -> str:
    """Hugging Face's files follow the two settings that its own library reads."""
    if not url.startswith(f"{HUGGING_FACE}/"):
        return url
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise ConnectionError("HF_HUB_OFFLINE is set")
    return url.replace(HUGGING_FACE, (os.environ.get("HF_ENDPOINT") or HUGGING_FACE).rstrip("/"), 1)

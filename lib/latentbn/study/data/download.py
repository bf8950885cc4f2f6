"""Fetch public files into the data folder, checked against their checksums."""

import hashlib
import http.client
import urllib.request
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from latentbn.atomic import atomic_path
from latentbn.errors import InputError
from latentbn.progress import progress
from latentbn.study.data import paths

BLOCK_BYTES = 1 << 20
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Source:
    """A public file: its name in the data folder, its address and its SHA-256."""

    name: str
    url: str
    sha256: str


def fetch(source: Source, recheck: bool = False) -> Path:
    """Return the file's place in the data folder, downloading it if it is not there.

    A file that is there already is taken as it is, unless `recheck` asks for its checksum too.
    """
    target = paths.data_dir() / source.name
    remedy = f"Download {source.url} yourself and save it as {target}."
    if target.exists():
        if recheck and hashlib.sha256(target.read_bytes()).hexdigest() != source.sha256:
            raise InputError(f"{target} has the wrong checksum. {remedy}")
        return target
    digest = hashlib.sha256()
    try:
        with (
            urllib.request.urlopen(source.url, timeout=TIMEOUT_SECONDS) as response,
            atomic_path(target) as partial_file,
            partial_file.open("wb") as out,
        ):
            blocks = iter(partial(response.read, BLOCK_BYTES), b"")
            for block in progress(blocks, f"{source.name} (MB)"):
                digest.update(block)
                out.write(block)
            if digest.hexdigest() != source.sha256:
                raise InputError(
                    f"The download of {source.name} was cut short or has the wrong checksum, "
                    f"and was not kept. {remedy}"
                )
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"Could not download {source.name} ({error}). {remedy}") from error
    return target

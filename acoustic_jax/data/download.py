"""Fetching the files of a Zenodo record: resumable, and verified against its checksums."""

import contextlib
import hashlib
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import filelock
import requests
from tqdm import tqdm

from acoustic_jax.data.archives import unpack
from acoustic_jax.errors import UserError, choose
from acoustic_jax.files import check_room, check_unused

log = logging.getLogger(__name__)

_TIMEOUT = 60  # s
_PAUSES = (1, 5, 30)  # s, after each attempt in a row that brings nothing.


class Remote(NamedTuple):
    url: str
    size: int
    md5: str


def list_record(url: str) -> dict[str, Remote]:
    """The zip files of a record, by name without `.zip`. `url` is the record's in the REST API."""
    try:
        response = requests.get(url, timeout=_TIMEOUT)
        response.raise_for_status()
        return {
            file["key"].removesuffix(".zip"): Remote(
                file["links"]["self"], int(file["size"]), file["checksum"].removeprefix("md5:")
            )
            for file in response.json()["files"]
            if file["key"].endswith(".zip")
        }
    except (requests.RequestException, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{url}: cannot get the record's list of files: {error!r}") from error


def _continue(remote: Remote, path: Path) -> None:
    have = path.stat().st_size
    headers = {"Range": f"bytes={have}-", "Accept-Encoding": "identity"}
    with requests.get(remote.url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        response.raise_for_status()
        have *= response.status_code == requests.codes.partial  # Or else it starts again.
        with (
            path.open("ab" if have else "wb") as file,
            tqdm(desc=path.stem, total=remote.size, initial=have, unit="B", unit_scale=True) as bar,
        ):
            for chunk in response.iter_content(2**16):
                bar.update(file.write(chunk))
                if file.tell() > remote.size:
                    return


def fetch(remote: Remote, path: Path) -> None:
    """Completes the file at `path`, and verifies it."""
    path.touch()
    check_room(path.parent, remote.size - path.stat().st_size, remote.url)
    pauses, most = iter(_PAUSES), path.stat().st_size
    while path.stat().st_size < remote.size:
        cause = "the server sent too little"
        try:
            _continue(remote, path)
        except requests.RequestException as error:
            cause = str(error)
        if path.stat().st_size > most:
            pauses, most = iter(_PAUSES), path.stat().st_size
        elif (pause := next(pauses, None)) is not None:
            time.sleep(pause)
        else:
            raise UserError(f"{remote.url}: {cause}; the same command continues the download")
    with path.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if md5 != remote.md5:
        path.unlink()
        raise UserError(f"{remote.url}: does not match the record's checksum; try again")


def get_archives(sources: Sequence[str], out: Path, record_url: str) -> None:
    """Unpacks each source into a folder of its name: a zip file, or else one of the record's."""
    paths = {source: Path(source).expanduser() for source in sources}
    folders = {s: out / path.stem for s, path in paths.items()}
    local = [s for s, path in paths.items() if path.is_file()]
    if missing := [s for s, path in paths.items() if s not in local and s != path.name]:
        raise UserError(f"{missing[0]}: no such zip file")
    if len(set(folders.values())) < len(folders):
        raise UserError(f"two of these would be unpacked to one folder: {', '.join(folders)}")
    wanted = []
    for source, folder in folders.items():
        try:
            check_unused(folder)
        except UserError:
            log.info("%s is there already, and is left as it is.", folder)
        else:
            wanted.append(source)
    record = list_record(record_url) if set(wanted) - set(local) else {}
    remotes = {s: choose(record, paths[s].stem, "the archive") for s in wanted if s not in local}
    out.mkdir(parents=True, exist_ok=True)
    for source in wanted:
        with contextlib.ExitStack() as stack:
            archive = paths[source]
            if source in remotes:
                archive = out / f"{archive.stem}.zip.part"
                stack.enter_context(filelock.FileLock(out / f".{archive.name}.lock"))
                check_unused(folders[source])  # Another process may just have finished it.
                fetch(remotes[source], archive)
            unpack(archive, folders[source])
            if source in remotes:
                archive.unlink()
        log.info("Unpacked %s.", folders[source])

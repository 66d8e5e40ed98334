"""Fetching the files of a Zenodo record: resumable, and verified against its checksums."""

import hashlib
import logging
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock
import requests
from requests.adapters import HTTPAdapter
from tqdm import tqdm
from urllib3.util import Retry

from acoustic_jax import __version__
from acoustic_jax.errors import UserError, choose
from acoustic_jax.io.archives import unpack
from acoustic_jax.io.files import check_room, check_unused

log = logging.getLogger(__name__)

ZENODO = "https://zenodo.org/api"
RECORDS = {
    **dict.fromkeys([*(f"loc{n}" for n in range(1, 7)), "simulation", "engine-sounds"], 10700792),
    "TUT-acoustic-scenes-2017-development": 400515,
    "TUT-acoustic-scenes-2017-evaluation": 1040168,
}
_TIMEOUT = 60  # s
# A busy server's Retry-After is honoured. Without one, the waits are 0, 2, 4, 8 and 16 s.
_RETRY = Retry(5, connect=2, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=1)
_PAUSES = (1, 5, 30)  # The waits in s after successive attempts that make no progress.


class Remote(NamedTuple):
    """A file to download, with its size in bytes and its MD5 checksum."""

    url: str
    size: int
    md5: str


def _session() -> requests.Session:
    """Returns a session with retries and a User-Agent; Zenodo throttles unnamed clients."""
    session = requests.Session()
    session.headers["User-Agent"] = f"acoustic-jax/{__version__}"
    for scheme in "http://", "https://":
        session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
    return session


def list_record(url: str) -> dict[str, Remote]:
    """Returns the zip files, by name, of the record at `url` in Zenodo's REST API."""
    try:
        with _session() as session:
            response = session.get(url, timeout=_TIMEOUT)
        response.raise_for_status()
        return {
            file["key"]: Remote(
                file["links"]["self"], int(file["size"]), file["checksum"].removeprefix("md5:")
            )
            for file in response.json()["files"]
            if file["key"].endswith(".zip")
        }
    except (requests.RequestException, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{url}: cannot get the record's list of files: {error!r}") from error


def _resume(remote: Remote, path: Path) -> None:
    have = path.stat().st_size
    headers = {"Range": f"bytes={have}-", "Accept-Encoding": "identity"}
    with (
        _session() as session,
        session.get(remote.url, headers=headers, stream=True, timeout=_TIMEOUT) as response,
    ):
        response.raise_for_status()
        if response.status_code != requests.codes.partial:
            have = 0  # The server ignored the range, so the download starts again.
        with (
            path.open("ab" if have else "wb") as file,
            tqdm(desc=path.stem, total=remote.size, initial=have, unit="B", unit_scale=True) as bar,
        ):
            for chunk in response.iter_content(2**16):
                bar.update(file.write(chunk))
                if file.tell() > remote.size:
                    return


def fetch(remote: Remote, path: Path) -> None:
    """Downloads what is still missing from the file at `path`, and verifies its checksum."""
    path.touch()
    check_room(path.parent, remote.size - path.stat().st_size, remote.url)
    pauses, most = iter(_PAUSES), path.stat().st_size
    while path.stat().st_size < remote.size:
        cause = "the server sent too little"
        try:
            _resume(remote, path)
        except (requests.HTTPError, requests.exceptions.RetryError) as error:
            cause, pauses = str(error), iter(())  # The server refused, so do not retry.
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


def _set_name(archive: str) -> str:
    """Returns the dataset's name, such as `X` for `X.audio.1.zip` and `X.meta.zip`."""
    return re.sub(r"(\.(audio\.\d+|doc|error|meta))?\.zip$", "", archive, flags=re.IGNORECASE)


def _download(name: str, remotes: Mapping[str, Remote], out: Path) -> None:
    with filelock.FileLock(out / f".{name}.lock"):
        check_unused(out / name)  # Another process may just have finished it.
        paths = [out / f"{archive}.part" for archive in remotes]
        for remote, path in zip(remotes.values(), paths, strict=True):
            fetch(remote, path)
        unpack(paths, out / name)
        for path in paths:
            path.unlink()


def get_archives(sources: Sequence[str], out: Path, api: str = ZENODO) -> None:
    """Unpacks each source to `out/NAME`: a local zip file, or a name in `RECORDS` to download."""
    sets: dict[str, list[Path]] = {}  # An empty list means that the dataset is downloaded.
    for source in sources:
        path = Path(source).expanduser()
        if not path.is_file() and (source != path.name or source.lower().endswith(".zip")):
            raise UserError(f"{source}: no such zip file")
        if not path.is_file():
            choose(RECORDS, source, "the name to download")
        sets.setdefault(_set_name(path.name), []).extend([path] * path.is_file())
    for name, paths in sets.items():
        if len({path.name for path in paths}) < len({path.resolve() for path in paths}):
            raise UserError(f"two zip files of one name would be unpacked to {out / name}")
    for name, paths in sets.items():
        if (out / name).is_dir() and any((out / name).iterdir()):
            log.info("%s is there already, and is left as it is.", out / name)
            continue
        if paths:
            unpack(paths, out / name)
        else:
            url = f"{api.rstrip('/')}/records/{RECORDS[name]}"
            if not (remotes := {k: x for k, x in list_record(url).items() if _set_name(k) == name}):
                raise UserError(f"{url}: has no zip file of {name}")
            out.mkdir(parents=True, exist_ok=True)
            _download(name, remotes, out)
        log.info("Unpacked %s.", out / name)

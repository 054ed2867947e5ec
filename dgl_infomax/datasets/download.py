"""Resumable download of a zip archive, with the range requests of RFC 9110."""

import json
import logging
import re
import shutil
import zipfile
import zlib
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import requests
import urllib3
from requests.adapters import HTTPAdapter

from dgl_infomax.datasets.archive import MAX_COMPRESSION_RATIO
from dgl_infomax.errors import InputError, Option
from dgl_infomax.utils.filesystem import require_space
from dgl_infomax.utils.progress import create_progress_bar

log = logging.getLogger(__name__)

# Counts only consecutive failures that transfer no new byte.
RETRY = urllib3.Retry(5, backoff_factor=0.5, status_forcelist=(408, 429, 500, 502, 503, 504))
_TIMEOUT_SECONDS = 30
_ZIP_SIGNATURE = b"PK"
_ZIP_INDEX_BYTES = 2**16  # a zip ends with its central directory, which lists the size of each member
_SPACE_HINT = f"Free some space, or point {Option('data_dir')} at another disk."


def download_archive(url: str, directory: Path, hint: str, progress: bool) -> Path:
    """Download and extract `url` inside `directory`, and return the directory of the extracted files.

    After a failure, `directory` keeps the received bytes for the next call. `hint` ends each error message.
    """
    archive, contents = directory / "archive.zip", directory / "contents"
    shutil.rmtree(contents, ignore_errors=True)
    resume_hint = f"Any received bytes are kept in {directory}, and the same command resumes from them."
    try:
        if not archive.exists():
            log.info("downloading %s", url)
            with requests.Session() as session, archive.with_suffix(".part").open("ab") as file:
                _Transfer(url, session, file, directory).run(progress)
            archive.with_suffix(".part").rename(archive)
        with zipfile.ZipFile(archive) as zip_file:
            require_space(
                directory, _get_extracted_size(zip_file), f"unpacking {url}", f"{_SPACE_HINT} {resume_hint}"
            )
            # ZipFile keeps every member inside `contents`, creates no links and checks each member's CRC.
            zip_file.extractall(contents)
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        cause: BaseException = error
        while earlier := cause.__cause__ or cause.__context__:
            cause = earlier
        raise InputError(
            f"cannot download {url}: {cause}. Check the network. {resume_hint} {hint}"
        ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        archive.unlink()
        raise InputError(f"cannot read {url}: {error}. Try again. {hint}") from error
    except OSError:
        shutil.rmtree(contents, ignore_errors=True)
        raise
    return contents


def _get_extracted_size(zip_file: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in zip_file.infolist())


def _get_strong_validator(response: requests.Response) -> str | None:
    """Return the entity tag or date of `response` that `If-Range` may carry (sections 8.8.2.2 and 13.1.5)."""
    if etag := response.headers.get("ETag"):
        return None if etag.startswith("W/") else etag
    with suppress(KeyError, TypeError, ValueError):
        modified = response.headers["Last-Modified"]
        if parsedate_to_datetime(response.headers["Date"]) > parsedate_to_datetime(modified):
            return modified
    return None


def _parse_range(response: requests.Response) -> tuple[int | None, int | None]:
    """Return the offset of the body of `response` and the size of the whole file. Either is None if unknown."""
    if response.status_code == 200:
        length = response.headers.get("Content-Length", "")
        return 0, int(length) if length.isdecimal() else None
    match = re.fullmatch(
        r"bytes (?:(\d+)-\d+|\*)/(?:(\d+)|\*)", response.headers.get("Content-Range", ""), re.I
    )
    start, size = (int(group) if group else None for group in match.groups()) if match else (None, None)
    return start, size


class _Transfer:
    """Appends the missing bytes of `url` to `file`, which is truncated only once a new archive starts to arrive."""

    def __init__(self, url: str, session: requests.Session, file: IO[bytes], directory: Path) -> None:
        self.url, self.session, self.file, self.directory = url, session, file, directory
        session.headers["Accept-Encoding"] = "identity"
        session.mount("http://", HTTPAdapter(max_retries=RETRY))
        session.mount("https://", HTTPAdapter(max_retries=RETRY))
        self.validator: str | None = None  # of the bytes in `file`; without one, they cannot be resumed
        self.size: int | None = None
        self.validator_path = directory / "validator.json"
        with suppress(OSError, ValueError, KeyError):
            self.validator, self.size = json.loads(self.validator_path.read_bytes())[url]
        self.max_offset = 0  # the highest offset that this transfer has written
        self.is_space_checked = False

    def run(self, progress: bool) -> None:
        """Repeat the request until `file` is complete, or `RETRY` is exhausted."""
        retry, name = RETRY, Path(self.url).name
        with create_progress_bar(enabled=progress, desc=name, unit="B", unit_scale=True) as self.bar:
            while True:
                previous_offset = self.max_offset
                try:
                    if self._request_missing_bytes():
                        return
                    raise urllib3.exceptions.ProtocolError("the server did not send the requested bytes")
                except urllib3.exceptions.HTTPError as error:
                    is_advancing = self.max_offset > previous_offset
                    retry = RETRY if is_advancing else retry.increment("GET", self.url, error=error)
                    retry.sleep()

    def _get(self, offset: int, validator: str | None) -> requests.Response:
        headers = {"Range": f"bytes={offset}-"} if offset else {}
        headers |= {"If-Range": validator} if offset and validator else {}
        return self.session.get(self.url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS)

    def _request_missing_bytes(self) -> bool:
        """Make one request, and return whether `file` is complete."""
        offset = self.file.tell() if self.validator else 0
        with self._get(offset, self.validator) as response:
            (start, size), validator = _parse_range(response), _get_strong_validator(response)
            if response.status_code == 416 and offset:  # there are no bytes from `offset` on
                self.validator = None
                return size == offset and self.size in (None, size)
            response.raise_for_status()
            is_new_archive = response.status_code == 200 or (start == 0 and not offset)
            signature = response.raw.read(len(_ZIP_SIGNATURE)) if is_new_archive else b""
            content_type = response.headers.get("Content-Type", "unlabeled content")
            if "html" in content_type.lower() or (is_new_archive and signature != _ZIP_SIGNATURE):
                raise requests.RequestException(f"the server sent {content_type}, not a zip archive")
            # A server may ignore If-Range, and may omit Last-Modified from a 206 response.
            is_unchanged = response.headers.get("ETag", validator) in (None, self.validator)
            is_same_size = size == self.size or None in (size, self.size)
            if not is_new_archive and not (
                is_unchanged and is_same_size and start is not None and start <= offset
            ):
                self.validator = None  # request the whole archive next
                return False
            if size and not self._check_space(response, size):
                return False
            if is_new_archive:
                self.file.seek(0)
                self.file.truncate()
                self.validator, self.size = validator, size
                self.validator_path.write_text(json.dumps({self.url: [validator, size]}))
                self.file.write(signature)
            self.bar.total = self.size = size or self.size
            self._append_body(response, overlap=0 if is_new_archive else offset - (start or 0))
            return self.file.tell() == self.size or (response.status_code == 200 and size is None)

    def _append_body(self, response: requests.Response, overlap: int) -> None:
        """Append the body of `response` to `file`, except its first `overlap` bytes."""
        while block := response.raw.read1(2**20):
            self.file.write(block[overlap:])
            overlap = max(overlap - len(block), 0)
            self.max_offset = max(self.max_offset, self.file.tell())
            self.bar.update(self.file.tell() - self.bar.n)

    def _check_space(self, response: requests.Response, size: int) -> bool:
        """Raise if the archive of `size` bytes and its contents do not fit. Return whether `response` is still open."""
        missing_bytes = size - self.file.tell()
        free_bytes = shutil.disk_usage(self.directory).free
        if self.is_space_checked or missing_bytes + MAX_COMPRESSION_RATIO * size <= free_bytes:
            return True
        response.close()
        extracted_bytes, offset = size, max(size - _ZIP_INDEX_BYTES, 0)  # an estimate, without range support
        with (
            suppress(zipfile.BadZipFile, urllib3.exceptions.HTTPError),
            TemporaryFile() as sparse_file,
            self._get(offset, None) as tail,
        ):
            if _parse_range(tail)[0] == offset:
                sparse_file.seek(offset)
                sparse_file.write(tail.raw.read(_ZIP_INDEX_BYTES))
                extracted_bytes = _get_extracted_size(zipfile.ZipFile(sparse_file))
        require_space(
            self.directory, missing_bytes + extracted_bytes, f"{self.url} and its contents", _SPACE_HINT
        )
        self.is_space_checked = True
        return False

"""A lake's folder on disk or in S3, and the one way in which a file gets into it.

A file is written under `.staging/`, and then moved into place. A move is a rename on disk and a copy within S3, and
either shows a whole file or the one that it replaces. Paths here are relative to the lake.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import pyarrow as pa
from pyarrow import fs

from rflow.errors import PermanentError, TransientError
from rflow.schemas.keys import digest
from rflow.schemas.project.exports import S3_SCHEME, Lake, S3Access

STAGING = ".staging"  # readers skip a folder whose name starts with a dot
CONNECT_SECONDS = 5
SILENCE_SECONDS = 30


class LakeStorage:
    def __init__(self, lake: Lake) -> None:
        self._root = lake.location.removeprefix(S3_SCHEME).rstrip("/")
        self._on_disk = lake.s3 is None
        self._files = _s3(lake.s3, self._root.partition("/")[0]) if lake.s3 else fs.LocalFileSystem()

    def files_under(self, folder: str) -> list[str]:
        found = self._files.get_file_info(fs.FileSelector(self._at(folder), allow_not_found=True, recursive=True))
        return [each.path.removeprefix(f"{self._root}/") for each in found if each.is_file]

    def read(self, path: str) -> pa.NativeFile:
        return self._files.open_input_file(self._at(path))

    def stage(self, owner: str) -> tuple[str, pa.NativeFile]:
        """Opens a new file for the folder `owner`, and returns its path with it."""
        path = f"{_staging_prefix(owner)}{secrets.token_hex(8)}.tmp"
        self._make_folder(STAGING)
        return path, self._files.open_output_stream(self._at(path), compression=None)

    def discard_staged(self, owner: str) -> None:
        """Deletes the folder's staged files, so that whoever wrote them cannot move them into place."""
        for path in self.files_under(STAGING):
            if path.startswith(_staging_prefix(owner)):
                self.delete(path)

    def publish(self, staged: str, path: str) -> None:
        """When it returns, the file outlasts a power cut, as the checkpoint that follows it does."""
        self._make_folder(str(PurePosixPath(path).parent))
        self._sync(staged)
        self._files.move(self._at(staged), self._at(path))
        self._sync(*PurePosixPath(path).parents)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(self._at(path))
            self._sync(PurePosixPath(path).parent)

    def _at(self, path: str | PurePosixPath) -> str:
        return f"{self._root}/{path}"

    def _make_folder(self, folder: str) -> None:
        if self._on_disk:
            Path(self._at(folder)).mkdir(parents=True, exist_ok=True)

    def _sync(self, *paths: str | PurePosixPath) -> None:
        for path in paths if self._on_disk else ():
            descriptor = os.open(self._at(path), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextmanager
def naming_failures(lake: Lake) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TransientError(f"cannot write to {lake.written}: {error}") from None
    except pa.ArrowInvalid as error:  # such as a file of the lake that something else has damaged
        raise PermanentError(f"cannot write to {lake.written}: {error}") from None


def _staging_prefix(owner: str) -> str:
    return f"{STAGING}/{digest(owner)[:16]}-"


def _s3(access: S3Access, bucket: str) -> fs.FileSystem:
    region = access.region or ("us-east-1" if access.endpoint else fs.resolve_s3_region(bucket))
    login = {"access_key": access.access_key, "secret_key": access.secret_key, "session_token": access.session_token}
    return fs.S3FileSystem(
        region=region,
        endpoint_override=access.endpoint,
        connect_timeout=CONNECT_SECONDS,
        request_timeout=SILENCE_SECONDS,
        **(login if access.access_key and access.secret_key else {}),  # type: ignore[arg-type]
    )

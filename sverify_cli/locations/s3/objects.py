"""What an `s3://` URL names: an object, or a prefix that stands for a directory."""

import io
import itertools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any, Self

from sverify_cli.errors import UnreadableInput, UsageError
from sverify_cli.locations.location import Absent, Location, TreeLocation
from sverify_cli.locations.s3.bucket import Bucket, Denied

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_URL = re.compile(r"s3://?([a-z0-9._-]+)(?:/([^\ud800-\udfff]*))?", re.IGNORECASE)
_CONFLICT_RETRIES = 4
_NAMES = "[Contents[].Key, CommonPrefixes[].Prefix][]"


class StoredObject(TreeLocation):
    """A key is taken as it is written, as the AWS command line takes it. One that ends in `/` is a prefix."""

    def __init__(self, bucket: Bucket, key: str, etag: str | None = None) -> None:
        self.bucket, self.key = bucket, key.rstrip("/")
        self._names_prefix = not key or key.endswith("/")
        self._prefix = self.key and f"{self.key}/"
        self._etag = etag
        """From a listing. A delivery's parts may be read twice, and must be the same both times."""
        super().__init__(f"s3://{bucket.name}/{self.key}".rstrip("/"))

    @classmethod
    def at(cls, url: str) -> Self:
        parts = _URL.fullmatch(url)
        if not parts or re.search(r"\?.*=", url):  # Not repeated, as it may hold a secret.
            raise UnreadableInput(
                "an S3 URL is s3://BUCKET/KEY and no more.",
                hint="Give keys, region and endpoint in the AWS_* variables.",
            )
        return cls(Bucket(parts[1]), parts[2] or "")

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.bucket, self._prefix + name)

    @property
    def is_stream(self) -> bool:
        return False

    @property
    def is_directory(self) -> bool:
        # The object is asked for first, since reading one needs no right to list the bucket.
        if not self._names_prefix and self._has_content():
            return False
        with self.bucket.asking(f"cannot reach {self}") as client:
            # A page may be empty and still not the last, as after many deletes in a bucket that keeps versions.
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket.name, Prefix=self._prefix, PaginationConfig={"PageSize": 1}
            )
            return any(page.get("Contents") for page in pages)

    def _has_content(self) -> bool:
        """An empty object may only mark a folder."""
        with self.bucket.asking(f"cannot reach {self}") as client:
            try:
                return bool(client.head_object(Bucket=self.bucket.name, Key=self.key)["ContentLength"])
            except client.exceptions.ClientError as error:
                # The answer to HEAD has no body. If it is a refusal, the next request finds the reason.
                if error.response["ResponseMetadata"]["HTTPStatusCode"] not in (400, 403, 404):
                    raise
                return False

    def names(self) -> list[str]:
        keys = self._listing(_NAMES, Delimiter="/")
        return [name for key in keys if (name := key.removeprefix(self._prefix).removesuffix("/"))]

    def first_names(self) -> Iterator[str]:
        """`names` in S3's order, a few at a time, for a caller who stops early."""
        with self.bucket.asking(f"cannot list {self}") as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket.name, Prefix=self._prefix, Delimiter="/", PaginationConfig={"PageSize": 10}
            )
            keys = filter(None, pages.search(_NAMES))
            yield from (name for key in keys if (name := key.removeprefix(self._prefix).removesuffix("/")))

    def parents(self) -> list[Self]:
        parts = self.key.split("/") if self.key else []
        return [type(self)(self.bucket, "/".join(parts[:count]) + "/") for count in reversed(range(len(parts)))]

    def files_inside(self) -> list[tuple[str, Location]] | None:
        if not self.is_directory:
            return None
        return [
            (key.removeprefix(self._prefix), StoredObject(self.bucket, key, etag))
            for key, etag in self._listing("Contents[].[Key, ETag]")
            if not key.endswith("/")
        ]

    def _listing(self, wanted: str, **more: Any) -> list[Any]:
        """What the JMESPath expression `wanted` picks from each page."""
        with self.bucket.asking(f"cannot list {self}") as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket.name, Prefix=self._prefix, **more
            )
            return list(filter(None, pages.search(wanted)))

    def holds(self, other: Location) -> bool:
        return other.label.startswith(f"{self}/")

    def reading(self) -> IO[bytes]:
        key = self._prefix if self._names_prefix else self.key
        if not key:
            raise Absent(f"cannot read {self}: the URL names no object in the bucket.", hint="Add a key.")
        download = Download(self.bucket, key, self._etag)
        self.modified = download.modified
        return io.BufferedReader(download)

    def require_writable(self) -> None:
        with suppress(Denied):  # A writer need not have the right to look.
            if self._names_prefix or self.is_directory:
                raise UsageError(f"cannot write {self}: it is a prefix.", hint="Name an object.")

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        self.require_writable()
        with TemporaryFile() as file:
            yield file
            file.seek(0)
            self.upload(file)

    def upload(self, content: IO[bytes]) -> None:
        with self.bucket.asking(f"cannot write {self}") as client:
            client.upload_fileobj(content, self.bucket.name, self.key)

    def remove(self) -> None:
        with self.bucket.asking(f"cannot remove {self}") as client:
            client.delete_object(Bucket=self.bucket.name, Key=self.key)

    def create(self, content: IO[bytes]) -> None:
        """A conflict says only that another request for the key was under way, which may yet fail."""
        start = content.tell()
        with self.bucket.asking(f"cannot write {self}") as client:
            for attempt in itertools.count():
                try:
                    client.put_object(Bucket=self.bucket.name, Key=self.key, Body=content, IfNoneMatch="*")
                    return
                except client.exceptions.ClientError as error:
                    code = error.response.get("Error", {}).get("Code")
                    if code == "PreconditionFailed":
                        raise FileExistsError(self.label) from None
                    if code != "ConditionalRequestConflict" or attempt == _CONFLICT_RETRIES:
                        raise
                time.sleep(0.1 * 2**attempt)
                content.seek(start)


class Download(io.RawIOBase):
    """One request serves for as long as it is read in order. Every request is for the same state of the object."""

    def __init__(self, bucket: Bucket, key: str, etag: str | None) -> None:
        self._bucket, self._key, self._etag = bucket, key, etag
        self._failure = f"cannot read s3://{bucket.name}/{key}"
        self._position = 0
        self._body: Any = None
        answer = self._request()
        self._size: int = answer["ContentLength"]
        self.modified = int(written.timestamp()) * 10**9 if (written := answer.get("LastModified")) else None

    def _request(self) -> Any:
        conditions = {"IfMatch": self._etag, "Range": self._position and f"bytes={self._position}-"}
        with self._bucket.asking(self._failure) as client:
            given = {name: value for name, value in conditions.items() if value}
            answer = client.get_object(Bucket=self._bucket.name, Key=self._key, **given)
        self._body, self._etag = answer["Body"], answer.get("ETag")
        return answer

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._position >= self._size:
            return 0
        if self._body is None:
            self._request()
        space = memoryview(buffer)
        with self._bucket.asking(self._failure):
            if not (data := self._body.read(len(space))):
                raise EOFError
            if self._position + len(data) == self._size:
                self._body.read()  # boto3 compares the object's checksum when it meets the end.
        space[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position != self._position:
            self._hang_up()
        self._position = position
        return position

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _hang_up(self) -> None:
        if self._body is not None:
            self._body.close()
        self._body = None

"""What an `s3://` URL names: an object, or a prefix that stands for a directory."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import IO, Any, Self

from sverify_cli.errors import UnreadableInput, UsageError
from sverify_cli.locations.location import Absent, Location, TreeLocation
from sverify_cli.locations.s3.bucket import Bucket, Denied
from sverify_cli.locations.s3.download import Download

_URL = re.compile(r"s3://?([a-z0-9._-]+)(?:/([^\ud800-\udfff]*))?", re.IGNORECASE)
_TAKEN = ("PreconditionFailed", "ConditionalRequestConflict")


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
                "an S3 URL is s3://BUCKET/KEY and no more. Give keys, region and endpoint in the AWS_* variables."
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
            return bool(client.list_objects_v2(Bucket=self.bucket.name, Prefix=self._prefix, MaxKeys=1).get("Contents"))

    def _has_content(self) -> bool:
        """An empty object may only mark a folder. A refusal has no reason here, so the next request finds that."""
        with self.bucket.asking(f"cannot reach {self}") as client, suppress(client.exceptions.ClientError):
            return bool(client.head_object(Bucket=self.bucket.name, Key=self.key)["ContentLength"])
        return False

    def names(self) -> list[str]:
        keys = self._listing("[Contents[].Key, CommonPrefixes[].Prefix][]", Delimiter="/")
        return [name for key in keys if (name := key.removeprefix(self._prefix).removesuffix("/"))]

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
            raise Absent(f"cannot read {self}: the URL names no object in the bucket. Add a key.")
        return io.BufferedReader(Download(self.bucket, key, self._etag))

    def require_writable(self) -> None:
        with suppress(Denied):  # A writer need not have the right to look.
            if self._names_prefix or self.is_directory:
                raise UsageError(f"cannot write {self}: it is a prefix. Name an object.")

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        self.require_writable()
        with TemporaryFile() as file:
            yield file
            file.seek(0)
            with self.bucket.asking(f"cannot write {self}") as client:
                client.upload_fileobj(file, self.bucket.name, self.key)

    def create(self, content: IO[bytes]) -> None:
        with self.bucket.asking(f"cannot write {self}") as client:
            try:
                client.put_object(Bucket=self.bucket.name, Key=self.key, Body=content, IfNoneMatch="*")
            except client.exceptions.ClientError as error:
                if error.response.get("Error", {}).get("Code") in _TAKEN:
                    raise FileExistsError(self.label) from None
                raise

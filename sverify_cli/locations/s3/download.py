"""An object as a file to read."""

import io
from typing import TYPE_CHECKING, Any

from sverify_cli.locations.s3.bucket import Bucket

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Download(io.RawIOBase):
    """One request serves for as long as it is read in order. Every request is for the same state of the object."""

    def __init__(self, bucket: Bucket, key: str, etag: str | None) -> None:
        self._bucket, self._key, self._etag = bucket, key, etag
        self._failure = f"cannot read s3://{bucket.name}/{key}"
        self._position = 0
        self._body: Any = None
        self._size: int = self._request()["ContentLength"]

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

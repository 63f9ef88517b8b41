"""What an `s3://` URL names: an object, or a prefix that stands for a directory. It needs the optional `boto3`.

`pyarrow.fs` would need no extra, but it cannot write on condition that a key is free, which a commit needs, and it
completes an upload that was abandoned halfway.
"""

import io
import itertools
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO, Any, Self

from sverify_cli.errors import SverifyError, UnreadableInput, UsageError
from sverify_cli.locations.location import Absent, Location, TreeLocation, require_extra

_URL = re.compile(r"s3://?([a-z0-9._-]+)(?:/([^\ud800-\udfff]*))?", re.IGNORECASE)
_CONFLICT_RETRIES = 4
_SET_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
# By the store's code for an error: ours, the reason and the cure.
_REFUSALS = {
    "NoSuchBucket": ("no-bucket", "there is no bucket {bucket!r} at {endpoint}", "Check the name, or create it."),
    "InvalidAccessKeyId": ("bad-credentials", "the access key is unknown", "Check AWS_ACCESS_KEY_ID or the profile."),
    "SignatureDoesNotMatch": ("bad-credentials", "the secret is wrong", "Check AWS_SECRET_ACCESS_KEY or the profile."),
    "ExpiredToken": ("bad-credentials", "the credentials have expired", "Renew them."),
    "InvalidToken": ("bad-credentials", "the session token is not valid", "Check AWS_SESSION_TOKEN."),
}


class Denied(UnreadableInput):
    """The credentials are not allowed to do this."""

    code = "access-denied"


@dataclass(frozen=True)
class Access:
    """What another library needs to reach the same bucket as the same user."""

    endpoint: str | None
    """None for Amazon's own."""
    region: str
    key_id: str = field(repr=False)
    secret: str = field(repr=False)
    token: str | None = field(repr=False)


class Bucket:
    """Nothing is imported or sent until it is first used."""

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def _session(self) -> Any:
        import boto3

        # boto3 alone among the SDKs reads only AWS_DEFAULT_REGION.
        return boto3.Session(region_name=os.environ.get("AWS_REGION") or None)

    @cached_property
    def _client(self) -> Any:
        from botocore.config import Config

        try:
            return self._session.client("s3", config=Config(connect_timeout=10, retries={"mode": "standard"}))
        except ValueError:  # Its text repeats the endpoint, which may hold a password.
            raise UnreadableInput(
                "the S3 endpoint or region is not valid.",
                hint="Check AWS_ENDPOINT_URL (https://HOST:PORT) and AWS_REGION.",
            ) from None

    @property
    def _endpoint(self) -> str:
        return re.sub(r"//.*@", "//", self._client.meta.endpoint_url)

    def access(self) -> Access:
        from botocore.exceptions import ClientError

        with self.asking(f"cannot reach s3://{self.name}") as client:
            keys, region = self._session.get_credentials(), client.meta.region_name
            with suppress(ClientError):  # boto3 follows a bucket to its own region, and the other libraries do not.
                region = client.head_bucket(Bucket=self.name).get("BucketRegion") or region
            keys = keys.get_frozen_credentials()
        is_amazon = re.fullmatch(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com", self._endpoint)
        return Access(None if is_amazon else self._endpoint, region, keys.access_key, keys.secret_key, keys.token)

    @contextmanager
    def asking(self, failure: str) -> Iterator[Any]:
        """Yields the client. Whatever goes wrong with it is raised as an error of ours that starts with `failure`."""
        require_extra("s3", "boto3")
        from botocore import exceptions

        try:
            yield self._client
        except exceptions.ClientError as error:
            raise self._answered(failure, error.response.get("Error", {}).get("Code", "no reason given")) from None
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            raise UnreadableInput(f"{failure}: no credentials were found.", "no-credentials", hint=_SET_KEYS) from None
        except exceptions.ProfileNotFound as error:
            raise UnreadableInput(f"{failure}: {error}.", "no-credentials", hint=_SET_KEYS) from None
        except exceptions.BotoCoreError as error:
            reason, hint = self._unanswered(error)
            raise SverifyError(f"{failure}: {reason}.", "io-error", hint=hint) from None

    def _unanswered(self, error: Exception) -> tuple[str, str]:
        """Only the kind is told: the text may quote a credentials file, or what a credential program printed."""
        from botocore import exceptions

        cut = (exceptions.HTTPClientError, exceptions.IncompleteReadError, exceptions.FlexibleChecksumError)
        if isinstance(error, exceptions.SSLError):
            return f"no secure connection to {self._endpoint}", "If its certificate is your own, set AWS_CA_BUNDLE."
        if isinstance(error, exceptions.ConnectionError):
            return f"{self._endpoint} does not answer", "Check AWS_ENDPOINT_URL and the network."
        if isinstance(error, cut):
            return "the transfer was cut off", "Try again."
        return type(error).__name__, "Check the AWS settings."

    def _answered(self, failure: str, code: str) -> SverifyError:
        """From the code alone, since the rest of an answer can repeat the request with its token."""
        if code == "NoSuchKey":
            cure = "A URL has no wildcards: name the prefix" if "*" in failure else "Check the URL"
            return Absent(f"{failure}: the bucket has no such key.", hint=f"{cure}.")
        if code in _REFUSALS:
            ours, reason, hint = _REFUSALS[code]
            reason = reason.format(bucket=self.name, endpoint=self._endpoint)
            return UnreadableInput(f"{failure}: {reason}.", ours, hint=hint)
        if code == "AccessDenied":
            return Denied(
                f"{failure}: access is denied.", hint="Check the credentials, and what they may do in this bucket."
            )
        if code == "PreconditionFailed":
            return SverifyError(f"{failure}: it was replaced while it was being read.", "io-error", hint="Try again.")
        return SverifyError(
            f"{failure}: the store answered {code!r:.80}.", "io-error", hint="Check the store, then retry."
        )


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
    def is_directory(self) -> bool:
        # The object is asked for first, since reading one needs no right to list the bucket.
        return (self._names_prefix or not self._has_content()) and any(self._listing("Contents", page_size=1))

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
        return list(self.names_in_order())

    def names_in_order(self, page_size: int | None = None) -> Iterator[str]:
        """A caller who stops early asks for small pages."""
        keys = self._listing("[Contents[].Key, CommonPrefixes[].Prefix][]", page_size, Delimiter="/")
        return (name for key in keys if (name := key.removeprefix(self._prefix).removesuffix("/")))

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

    def _listing(self, wanted: str, page_size: int | None = None, **more: Any) -> Iterator[Any]:
        """What the JMESPath expression `wanted` picks from each page. An empty page need not be the last."""
        with self.bucket.asking(f"cannot list {self}") as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket.name, Prefix=self._prefix, PaginationConfig={"PageSize": page_size}, **more
            )
            yield from filter(None, pages.search(wanted))

    def holds(self, other: Location) -> bool:
        return other.label.startswith(f"{self}/")

    @contextmanager
    def reading(self, **more: str) -> Iterator[IO[bytes]]:
        """At the end of the object, boto3 checks its length and its checksum."""
        key = self._prefix if self._names_prefix else self.key
        if not key:
            raise Absent(f"cannot read {self}: the URL names no object in the bucket.", hint="Add a key.")
        more |= {"IfMatch": self._etag} if self._etag else {}
        with self.bucket.asking(f"cannot read {self}") as client:
            answer = client.get_object(Bucket=self.bucket.name, Key=key, **more)
            self.modified = int(written.timestamp()) * 10**9 if (written := answer.get("LastModified")) else None
            with io.BufferedReader(answer["Body"]) as body:
                yield body

    def tail(self, most: int) -> bytes:
        with self.reading(Range=f"bytes=-{most}") as body:
            return body.read()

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
        start = content.read(4096)  # Whatever we create has a checksum or a random id near its start.
        with self.bucket.asking(f"cannot write {self}") as client:
            for attempt in itertools.count():
                try:
                    content.seek(0)
                    client.put_object(Bucket=self.bucket.name, Key=self.key, Body=content, IfNoneMatch="*")
                    return
                except client.exceptions.ClientError as error:
                    code = error.response.get("Error", {}).get("Code")
                    if code == "PreconditionFailed":
                        # A request whose answer was lost is sent again, and meets its own object.
                        if error.response["ResponseMetadata"]["RetryAttempts"] and self.held_now(len(start)) == start:
                            return
                        raise FileExistsError(self.label) from None
                    if code != "ConditionalRequestConflict" or attempt == _CONFLICT_RETRIES:
                        raise
                time.sleep(0.1 * 2**attempt)

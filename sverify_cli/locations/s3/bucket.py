"""Reaching a bucket, and saying plainly why it cannot be reached.

`pyarrow.fs` would need no extra, but it cannot write on condition that a key is free, which a Delta commit needs, and
it completes an upload that was abandoned halfway.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sverify_cli.errors import SverifyError, UnreadableInput
from sverify_cli.locations.location import Absent, require_extra

_SET_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
_BAD_CREDENTIALS = {
    "InvalidAccessKeyId": ("the store does not know the access key.", "Check AWS_ACCESS_KEY_ID or the profile."),
    "SignatureDoesNotMatch": ("the secret key is wrong.", "Check AWS_SECRET_ACCESS_KEY or the profile."),
    "ExpiredToken": ("the credentials have expired.", "Renew them."),
    "InvalidToken": ("the session token is not valid.", "Check AWS_SESSION_TOKEN."),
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
        except exceptions.SSLError:
            raise SverifyError(
                f"{failure}: no secure connection to {self._endpoint}.",
                "io-error",
                hint="If its certificate is your own, set AWS_CA_BUNDLE.",
            ) from None
        except exceptions.ConnectionError:
            raise SverifyError(
                f"{failure}: {self._endpoint} does not answer.",
                "io-error",
                hint="Check AWS_ENDPOINT_URL and the network.",
            ) from None
        except (exceptions.HTTPClientError, exceptions.IncompleteReadError, exceptions.ChecksumError, EOFError):
            raise SverifyError(f"{failure}: the transfer was cut off.", "io-error", hint="Try again.") from None
        except exceptions.BotoCoreError as error:
            # Only the kind is told: the text may quote a credentials file, or what a credential program printed.
            raise SverifyError(
                f"{failure}: {type(error).__name__}.", "io-error", hint="Check the AWS settings."
            ) from None

    def _answered(self, failure: str, code: str) -> SverifyError:
        """From the code alone, since the rest of an answer can repeat the request with its token."""
        if code == "NoSuchKey":
            cure = "A URL has no wildcards: name the prefix" if "*" in failure else "Check the URL"
            return Absent(f"{failure}: the bucket has no such key.", hint=f"{cure}.")
        if code == "NoSuchBucket":
            return UnreadableInput(
                f"{failure}: there is no bucket {self.name!r} at {self._endpoint}.",
                "no-bucket",
                hint="Check the name, or create it.",
            )
        if code in _BAD_CREDENTIALS:
            reason, hint = _BAD_CREDENTIALS[code]
            return UnreadableInput(f"{failure}: {reason}", "bad-credentials", hint=hint)
        if code == "AccessDenied":
            return Denied(
                f"{failure}: access is denied.", hint="Check the credentials, and what they may do in this bucket."
            )
        if code == "PreconditionFailed":
            return SverifyError(f"{failure}: it was replaced while it was being read.", "io-error", hint="Try again.")
        return SverifyError(
            f"{failure}: the store answered {code!r:.80}.", "io-error", hint="Check the store, then retry."
        )

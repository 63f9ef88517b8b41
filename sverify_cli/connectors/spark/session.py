"""A session of our own on the user's cluster."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

from sverify_cli.errors import SverifyError, UsageError
from sverify_cli.locations.location import missing_extra, require_extra

# pyspark is optional, and so are its types.
Cluster = Any
Frame = Any

_ADDRESS = re.compile(r"sc://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?(?=(?:/(?:;.*)?)?\Z)")
# The client quotes a parameter that it cannot parse, or a piece of it, so it is given only those that it can.
_PARAMETERS = re.compile(r"(?:;[\w.-]+=[^;=?#\s]+)*")
_RETRIES = 3  # By default the client goes on calling a dead address for ten minutes.
# Whatever the cluster's defaults are, these decide what a rule means and which rows there are.
_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.variable.substitute": "false",
    "spark.sql.parser.quotedRegexColumnNames": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.inferTimestampNTZ.enabled": "true",
    "spark.sql.parquet.mergeSchema": "true",
}


def server_in(address: str) -> str:
    """The address without its parameters, which may hold a token."""
    if not (server := _ADDRESS.match(address)):
        raise UsageError("--spark takes the address of a Spark Connect server, as in sc://HOST:15002.")
    if not _PARAMETERS.fullmatch(address.removeprefix(server[0]).removeprefix("/")):
        raise UsageError(
            "write each parameter of --spark as ;NAME=VALUE, as in 'sc://HOST:443/;use_ssl=true;token=TOKEN'.",
            hint="In a value, write %3D for =, %3B for ;, %3F for ?, %23 for # and %20 for a space.",
        )
    return server[0]


@contextmanager
def spark_session(address: str) -> Iterator[Cluster]:
    """Whatever fails inside means that the rows could not be checked or compared."""
    server, session = server_in(address), None
    require_extra("spark", "pyspark")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The client's remarks on pandas, and on a server that it cannot reach.
        try:
            from pyspark.sql.connect.client.retries import DefaultPolicy
            from pyspark.sql.connect.session import SparkSession

            session = SparkSession(address)
            session.client.set_retry_policies([DefaultPolicy(max_retries=_RETRIES)])
            for name, value in _SETTINGS.items():
                session.conf.set(name, value)
            yield session
        except SverifyError:
            raise
        except Exception as error:  # They are pyspark's, gRPC's and pyarrow's.
            raise _explained(error, address, server) from None
        finally:
            if session is not None:
                with suppress(Exception):
                    session.client.set_retry_policies([])
                    session.stop()  # It also cancels what is still running there.


def _without_parameters(text: str, address: str) -> str:
    """A value is hidden as typed, as decoded and as Python quotes that. Parts of longer words are spared."""
    values = re.findall(r";(?!use_ssl=)[^=]+=([^;]+)", address)
    forms = {form for value in values for form in (value, unquote(value), repr(unquote(value).encode())[2:-1])}
    for form in sorted(forms, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "...", text)
    return text


def _explained(error: Exception, address: str, server: str) -> UsageError:
    reason = _without_parameters(str(error), address)
    reason = " ".join(reason.partition("JVM stacktrace")[0].partition("SQLSTATE")[0].split())
    if isinstance(error, ImportError):
        return missing_extra("spark", reason)
    if hasattr(error, "getGrpcStatusCode") and error.getGrpcStatusCode().name == "UNAVAILABLE":
        return UsageError(f"no Spark Connect server answers at {server}.", "spark-failed", hint="Check the address.")
    if hasattr(error, "getCondition") and error.getCondition() == "DATA_SOURCE_NOT_FOUND":
        hint = "The cluster needs the jars of this table format."
        return UsageError(f"Spark at {server} failed: {reason:.100}", "spark-failed", hint=hint)
    return UsageError(f"Spark at {server} failed: {reason:.500}", "spark-failed")

"""A session of our own on the user's cluster."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sverify_cli.errors import SverifyError, UsageError
from sverify_cli.locations.extras import require_extra

# pyspark is optional, and so are its types.
Session = Any
Frame = Any

_ADDRESS = re.compile(r"sc://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?(?=(?:/(?:;.*)?)?\Z)")
_RETRIES = 3  # By default the client goes on calling a dead address for ten minutes.
# Whatever the cluster's defaults are, these decide what a rule means and which rows there are.
_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.variable.substitute": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.inferTimestampNTZ.enabled": "true",
    "spark.sql.parquet.mergeSchema": "true",
}


def server_in(address: str) -> str:
    """The address without its parameters, which may hold a token."""
    if not (server := _ADDRESS.match(address)):
        raise UsageError("--spark takes the address of a Spark Connect server, as in sc://HOST:15002.")
    return server[0]


@contextmanager
def spark_session(address: str) -> Iterator[Session]:
    """Whatever fails inside means that the rows could not be checked."""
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


def _explained(error: Exception, address: str, server: str) -> UsageError:
    reason = " ".join(str(error).partition("JVM stacktrace")[0].partition("SQLSTATE")[0].split())
    for secret in re.findall(r";(?!use_ssl=)(?:[^;=]*=)?([^;]+)", address):
        reason = reason.replace(secret, "...")
    if isinstance(error, ImportError):
        return UsageError(f"{reason} Install the extra 'spark': pip install '.[spark]' in a clone.", "missing-extra")
    if "RETRIES_EXCEEDED" in reason or "UNAVAILABLE" in reason:
        return UsageError(f"no Spark Connect server answers at {server}. Check the address.", "spark-failed")
    if "DATA_SOURCE_NOT_FOUND" in reason:
        reason = f"{reason:.100} The cluster needs the jars of this table format."
    return UsageError(f"Spark at {server} could not check the rows: {reason:.500}", "spark-failed")

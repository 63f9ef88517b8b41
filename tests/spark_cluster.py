"""Real Spark for the tests marked `spark`: a Spark Connect server with two executor processes, all on loopback.

    python -m tests.spark_cluster [PYTEST ARGUMENTS]     run those tests; a skipped one is a failure
    python -m tests.spark_cluster --run COMMAND...       run anything else beside the cluster, such as a shell

The environment then has SVERIFY_TEST_SPARK, the server's address.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.services import LOOPBACK, free_ports, running

TESTS = Path(__file__).parent / "connectors/spark"
# The tests' queries are small and many, so a JVM spends its time starting and compiling.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true"


def spark_home():
    package = find_spec("pyspark")
    home = package and Path(package.origin).parent
    if not home or not (home / "jars").is_dir() or not shutil.which("java"):
        sys.exit("This needs the whole of pyspark, and Java 17, 21 or 25. `make test-spark` gets both.")
    return home


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextmanager
def spark():
    """Yields the address of a new server. Its own time zone is not UTC, and no answer may depend on that."""
    installed, (port,) = spark_home(), free_ports(1)
    with TemporaryDirectory(prefix="sverify-spark-") as directory:
        # Workers keep their files under SPARK_HOME.
        home = Path(directory)
        for part in ("bin", "jars"):
            (home / part).symlink_to(installed / part)
        (home / "RELEASE").touch()
        settings = {
            "connect.grpc.binding.address": LOOPBACK,
            "connect.grpc.binding.port": port,
            "driver.bindAddress": LOOPBACK,
            "driver.host": LOOPBACK,
            "ui.enabled": "false",
            "master.rest.enabled": "false",
            "local.dir": home / "local",
            "sql.catalogImplementation": "in-memory",
            "sql.session.timeZone": "Asia/Kathmandu",
            "sql.shuffle.partitions": 2,
        }
        server = [home / "bin/spark-submit", "--master", "local-cluster[2,1,1024]"]
        server += [f"--conf=spark.{name}={value}" for name, value in settings.items()]
        server += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
        environment = {
            "PATH": os.environ["PATH"],
            **dict.fromkeys(("HOME", "SPARK_HOME"), directory),
            **dict.fromkeys(("SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME"), LOOPBACK),
            "SPARK_SCALA_VERSION": "2.13",
            "JAVA_TOOL_OPTIONS": QUICK_JVM,
            "LC_ALL": "C.UTF-8",
        }
        with running(server, home, lambda: is_listening(port), signal.SIGTERM, env=environment):
            yield f"sc://{LOOPBACK}:{port}"


def main(arguments):
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "tests.services", "-m", "spark", TESTS, *arguments]
    with spark() as address:
        command = arguments[1:] if arguments[:1] == ["--run"] else tests
        return subprocess.call(command, env=os.environ | {"SVERIFY_TEST_SPARK": address})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

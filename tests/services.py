"""Real servers for the tests marked `services`: PostgreSQL and SeaweedFS, on free loopback ports.

    python -m tests.services [PYTEST ARGUMENTS]     run those tests; a skipped one is a failure
    python -m tests.services --run COMMAND...       run anything else beside the servers, such as a shell

The environment then has SVERIFY_TEST_POSTGRESQL (a superuser's URL), SVERIFY_TEST_S3 (an endpoint, with no bucket yet)
and the AWS_* variables that reach it.
"""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

LOOPBACK = "127.0.0.1"
STARTUP_SECONDS = 90


def program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, debian)]))
    if found is None:
        sys.exit(
            f"{name} is not on the PATH. The conda-forge packages postgresql and seaweedfs have all that is needed."
        )
    return Path(found).resolve()


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(command, home, is_ready, stop_signal, **settings):
    log = home / "server.log"
    with log.open("wb") as output:
        server = subprocess.Popen(
            command, cwd=home, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0, **settings
        )
    try:
        deadline = time.monotonic() + STARTUP_SECONDS
        while not is_ready():
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{command[0]} did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.1)
        yield
    finally:
        server.send_signal(stop_signal)
        with suppress(subprocess.TimeoutExpired):
            server.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@contextmanager
def postgresql(*, durable=False):
    """Yields the URL of a new server that asks for a password. It will not run as root, so root runs it as nobody."""
    programs, password, (port,) = program("initdb").parent, secrets.token_hex(8), free_ports(1)
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    with TemporaryDirectory(prefix="sverify-postgresql-") as directory:
        home = Path(directory)
        (home / "password").write_text(password)
        for path in (home, home / "password") if user else ():
            os.chown(path, user["user"], user["group"])
        initdb = "-D data -U tester --pwfile password --auth scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run([programs / "initdb", *initdb.split()], cwd=home, check=True, stdout=subprocess.DEVNULL, **user)
        server = [programs / "postgres", "-D", "data", "-h", LOOPBACK, "-p", str(port), "-k", ""]
        probe = [programs / "pg_isready", "-q", "-h", LOOPBACK, "-p", str(port)]
        with running(
            server if durable else [*server, "-F"], home, lambda: not subprocess.call(probe), signal.SIGQUIT, **user
        ):
            yield f"postgresql://tester:{password}@{LOOPBACK}:{port}/postgres"


@contextmanager
def object_store():
    """Yields the variables that reach a new S3-compatible server, which refuses any other keys."""
    key, secret = "tester", secrets.token_hex(16)
    flags = [f"-{part}.port{protocol}" for part in ("master", "volume", "filer", "s3") for protocol in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    endpoint = f"http://{LOOPBACK}:{ports['-s3.port']}"
    identity = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    with TemporaryDirectory(prefix="sverify-s3-") as directory:
        home = Path(directory)
        (home / "keys.json").write_text(json.dumps({"identities": [identity]}))
        # Each bucket takes volumes of its own, so there are many and they are small.
        settings = f"""
            -dir=. -ip={LOOPBACK} -ip.bind={LOOPBACK} -master.telemetry=false -master.volumeSizeLimitMB=64
            -volume.max=2000 -volume.minFreeSpace=0 -filer.localSocket=filer.sock
            -s3 -s3.config=keys.json -s3.port.iceberg=0 -s3.localSocket=s3.sock
        """
        server = [program("weed"), "server", *settings.split(), *(f"{flag}={port}" for flag, port in ports.items())]
        with running(server, home, lambda: refuses_strangers(endpoint), signal.SIGKILL, env={"HOME": directory}):
            yield {
                "SVERIFY_TEST_S3": endpoint,
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ACCESS_KEY_ID": key,
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_CONFIG_FILE": os.devnull,
                "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            }


def refuses_strangers(endpoint):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{endpoint}/bucket/key", timeout=2).close()
    except OSError as error:
        return isinstance(error, urllib.error.HTTPError) and error.code == 403
    return False


def pytest_sessionfinish(session):
    """As a plugin of the run that `main` starts."""
    if skipped := session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        print(f"\n{len(skipped)} test(s) were skipped, though the servers are running.")
        session.exitstatus = session.exitstatus or 1


def main(arguments):
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "tests.services", "-m", "services", *arguments]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "PG"))}
    with postgresql() as url, object_store() as variables:
        environment = inherited | variables | {"SVERIFY_TEST_POSTGRESQL": url}
        return subprocess.call(arguments[1:] if arguments[:1] == ["--run"] else tests, env=environment)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

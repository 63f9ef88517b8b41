"""Driving the program, in this process for speed or in its own where that matters."""

import io
import json
import os
import pty
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import pytest

from sverify_cli import Project, SverifyError
from sverify_cli.cli.main import main
from sverify_cli.cli.output import Output

ROOT = Path(__file__).parents[1]
PROGRAM = [sys.executable, "-m", "sverify_cli"]


def public_data(name):
    """Third-party files, which are kept outside the project."""
    path = Path(os.environ.get("SVERIFY_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not here")
    return path


def mostly_slow(cases, step):
    """Every `step`th case runs in `make test`, and the others in `make test-slow`."""
    return [pytest.param(case, marks=[pytest.mark.slow] if number % step else []) for number, case in enumerate(cases)]


def shell_environment(**more):
    """For scripts that call the program by its name."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("MAKE", "MFLAGS"))}
    return inherited | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"} | more


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def store_files(root="."):
    """Everything that makes up the project's tables. A refusal adds to a journal, so those are left out."""
    paths = Path(root, ".sverify", "tables").rglob("*")
    return {path: path.read_bytes() for path in paths if path.is_file() and path.parent.name != "journal"}


@dataclass
class Result:
    status: int
    data: bytes
    err: str
    error: SverifyError | None = field(default=None, compare=False)

    @property
    def out(self):
        return self.data.decode()

    @property
    def json(self):
        return json.loads(self.data)


class Cli:
    def __call__(self, command, *more, status=0, stdin=b""):
        """Run a command line and check its exit status, unless that is None."""
        arguments = [*shlex.split(command), *map(str, more)]
        out, err = io.TextIOWrapper(io.BytesIO()), io.TextIOWrapper(io.BytesIO())
        piped = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
        with (
            redirect_stdout(out),
            redirect_stderr(err),
            mock.patch.object(sys, "stdin", piped),
            mock.patch.object(Output, "fail", autospec=True, side_effect=Output.fail) as fail,
        ):
            result = Result(main(arguments), out.buffer.getvalue(), err.buffer.getvalue().decode())
        result.error = fail.call_args.args[1] if fail.called else None
        assert status in (None, result.status), f"{arguments} gave {result}"
        return result

    def refused(self, command, *words, code=None, status=3, stdin=b""):
        """The command fails with this code, says these words, and leaves every table as it was."""
        before = store_files()
        result = self(command, status=status, stdin=stdin)
        assert code is None or result.error.code == code, result.err
        assert [word for word in words if word not in result.err] == [], result.err
        assert store_files() == before
        return result

    def process(self, command, **settings):
        done = subprocess.run([*PROGRAM, *shlex.split(command)], capture_output=True, timeout=120, **settings)
        return Result(done.returncode, done.stdout, done.stderr.decode())

    def terminal(self, command, columns=100, **environment):
        """What a terminal receives."""
        ours, theirs = pty.openpty()
        variables = os.environ | {"COLUMNS": str(columns), "TERM": "xterm"} | environment
        received = b""
        with subprocess.Popen([*PROGRAM, *shlex.split(command)], stdout=theirs, stderr=theirs, env=variables):
            os.close(theirs)
            with suppress(OSError):
                while chunk := os.read(ours, 65536):
                    received += chunk
        os.close(ours)
        return received.decode().replace("\r\n", "\n")

    def init(self, name, content, options="", suffix="csv"):
        return self(f"source init {name} {write(f'{name}.{suffix}', content)} {options}")

    def table(self, reference):
        return Project(".").source(reference).table

    def rows(self, reference):
        return list(zip(*(column.to_pylist() for column in self.table(reference).columns), strict=True))

    def types(self, reference):
        return {column["name"]: column["type"] for column in self(f"schema {reference} --json").json["schema"]}

    def digest(self, reference):
        return self(f"digest {reference}").out.strip()

    def version(self, name):
        return int(self(f"latest {name}").out)

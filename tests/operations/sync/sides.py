"""Projects on several machines, and the remote between them."""

import io
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

from sverify_cli import Project, UsageError

PEOPLE = "id,name\n" + "".join(f"{number},person-{number}-\n" for number in range(100))


class Machine:
    def __init__(self, cli, directory):
        self.cli, self.directory, self.project = cli, Path(directory), Project(directory)
        self.tables = self.directory / ".sverify/tables"

    def __call__(self, command, *more, **settings):
        return self.cli(f"--project {self.directory} {command}", *more, **settings)

    def init(self, name, options=""):
        self(f"source init {name} - --input-format csv {options}", stdin=PEOPLE)

    def add(self, name, *numbers):
        for number in numbers:
            self(f"apply {name} --insert-row {number},person-{number}-")

    def forget(self, name, number):
        self(f"apply {name} --delete-row {number},person-{number}-")
        self(f"gc {name} --keep 1")

    def actions(self, command, *more):
        return {table["name"]: table["action"] for table in self(command, *more, "--json").json["tables"]}

    def refused(self, command, code, status=3):
        before = files_in(self.tables)
        error = self(command, status=status).error
        assert (error.code, files_in(self.tables)) == (code, before)
        return str(error)

    def state(self):
        """All that a user can see of its tables."""
        project, seen = self.project, {}
        for name in project.tables():
            seen[name] = project.settings(name), project.describe(name)
            for entry in project.store.log(name).newest_first():
                seen[reference := f"{name}@{entry.version}"] = "collected"
                with suppress(UsageError):
                    seen[reference] = entry.checksum, repr(project.source(reference).table.to_pylist())
        return seen

    def files(self):
        return files_in(self.directory)


def files_in(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


class InDirectory:
    def __str__(self):
        return "remote"

    def files(self):
        return files_in(Path("remote"))

    def put(self, name, content):
        """None removes it."""
        Path("remote", name).unlink() if content is None else Path("remote", name).write_bytes(content)


class InBucket:
    def __init__(self, bucket):
        self.bucket = bucket

    def __str__(self):
        return f"{self.bucket}/team/tables"

    def files(self):
        return {key.removeprefix("team/tables/"): self.bucket.get(key) for key in self.bucket.keys()}  # noqa: SIM118

    def put(self, name, content):
        if content is None:
            self.bucket.client.delete_object(Bucket=self.bucket.name, Key=f"team/tables/{name}")
        else:
            self.bucket.put(f"team/tables/{name}", content)


def spelled_out(files):
    """Every byte, with Parquet files decoded."""
    parts = []
    for content in files.values():
        parts.append(content)
        if content.startswith(b"PAR1"):
            parts.append(repr(pq.read_table(io.BytesIO(content)).to_pylist()).encode())
    return b"\n".join(parts)


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]

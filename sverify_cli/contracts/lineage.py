"""How a contract's source versions relate to the project's tables."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected, Refused
from sverify_cli.events import committed
from sverify_cli.locations.location import Location
from sverify_cli.rules.model import Condition, NotNull, Rule, Unique
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry

Mismatch = Literal["other-table", "digest-mismatch", "missing"]


def make_contract(view: str, plan: str, sources: Mapping[str, Entry], rules: Iterable[Rule] = ()) -> Contract:
    rules = list(dict.fromkeys(rules))
    conditions = [rule.sql for rule in rules if isinstance(rule, Condition)]
    return Contract(
        view=view,
        plan=plan,
        sources={name: entry.version for name, entry in sources.items()},
        epoch=sum(entry.version for entry in sources.values()),
        digests={name: entry.contents.digest for name, entry in sources.items()},
        table_ids={name: entry.table_id for name, entry in sources.items()},
        not_null=[rule.column for rule in rules if isinstance(rule, NotNull)],
        unique=[list(rule.columns) for rule in rules if isinstance(rule, Unique)],
        checks={f"sverify_{number}": sql for number, sql in enumerate(conditions, 1)},
    )


def copy_contract(name: str, entry: Entry) -> Contract:
    """For a plain copy of one version: it names the table itself and promises nothing."""
    return make_contract(name, _copy_plan(name), {name: entry})


def is_copy(contract: Contract) -> bool:
    return contract.plan == _copy_plan(contract.view) and not contract.rules


def _copy_plan(name: str) -> str:
    return hashlib.sha256(f"sverify-cli copy of {name}".encode()).hexdigest()


def plan_of(plans: Sequence[bytes]) -> str:
    hashes = [hashlib.sha256(plan).hexdigest() for plan in plans]
    lines = "".join(f"{each}\n" for each in sorted(hashes))
    return hashes[0] if len(hashes) == 1 else hashlib.sha256(lines.encode()).hexdigest()


def is_other_table(contract: Contract, name: str, entry: Entry) -> bool:
    return contract.table_ids.get(name, entry.table_id) != entry.table_id


def recorded_entries(contract: Contract, project: ProjectDirectory) -> dict[str, Entry]:
    """The versions that a contract records, of those of its sources that the project still has."""
    entries = {}
    for name in contract.sources.keys() & project.names():
        log = project.log(name)
        if not is_other_table(contract, name, head := log.head()) and (entry := log.find(contract.sources[name], head)):
            entries[name] = entry
    return entries


def find_recorded(contract: Contract, name: str, project: ProjectDirectory, head: Entry) -> Entry | Mismatch:
    """The version of a source that a contract was made from, or why the history up to `head` has no such rows."""
    if is_other_table(contract, name, head):
        return "other-table"
    if (entry := project.log(name).find(contract.sources[name], head)) is None:
        return "missing"
    recorded = contract.digests.get(name, entry.contents.digest)
    with suppress(Collected):
        if recorded == entry.contents.digest or recorded == _sverify_digest(project, name, entry):
            return entry
    return "digest-mismatch"


def _sverify_digest(project: ProjectDirectory, name: str, entry: Entry) -> str | None:
    """sverify's recipe is built on Python's `repr`, so it goes row by row. It is tried only when ours differs."""
    from sverify_cli.store.data_files import layout_of
    from sverify_cli.store.table import DiskTable

    rows = DiskTable(project, name).rows(entry)
    try:
        texts = [
            repr(tuple(map(_sverify_value, row)))
            for batch in rows.batches()
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
        ]
    except (ValueError, OverflowError):  # A value that Python cannot hold, so sverify did not digest it either.
        return None
    return hashlib.sha256(repr((str(layout_of(entry.contents)), sorted(texts))).encode()).hexdigest()


def _sverify_value(value: Any) -> Any:
    if isinstance(value, float):
        return "NaN" if value != value else value + 0.0
    return value


def require_no_rewind(recorded: Contract, sources: Mapping[str, Entry], project: ProjectDirectory, output: str) -> None:
    """Refuse to overwrite an output that was made from a later version, or from another history of the same table."""
    for name, current in sources.items():
        if name not in recorded.sources or recorded.table_ids.get(name) != current.table_id:
            continue
        if not isinstance(find_recorded(recorded, name, project, current), Entry):
            version, trouble = recorded.sources[name], "had other rows than this project has for it"
            if version > current.version:
                trouble = f"is later than v{current.version}, the version now read"
            raise Refused(
                f"{output} was made from {name}@v{version}, which {trouble}.",
                "history-differs",
                hint="If the source was rolled back on purpose, pass --force.",
            )


def write_contract(contract: Contract, location: Location) -> None:
    location.write(contract.to_json().encode() + b"\n")
    if not location.is_stream:
        committed(f"the contract {location}")

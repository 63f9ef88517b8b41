"""The contract record and its JSON, whose shape schemas/sink-contract.schema.json states."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

from sverify_cli.errors import InvalidContract, TooNew, UsageError, listed, suggestion
from sverify_cli.rules.model import Condition, NotNull, Rule, Unique
from sverify_cli.words import as_list, keep_as_list

CONTRACT_FORMAT = 1
"""The format that we write: every release of sverify reads it."""
MAX_CONTRACT_SIZE = 4 << 20
FOOTER_KEY = "sverify.contract"

_COMMON_KEYS = ("format", "plan", "sources", "epoch", "not_null", "checks", "unique", "digests", "table_ids", "cursors")
_WRITER_KEYS = ("engine", "engine_version", "sverify", "package")
_KEYS = {
    1: (*_COMMON_KEYS, "view"),
    2: (*_COMMON_KEYS, "node", *_WRITER_KEYS, "profile"),
    3: (*_COMMON_KEYS, "node", *_WRITER_KEYS, "semantics", "fingerprints"),
}
_ATTRIBUTES = {"node": "view", "profile": "semantics"}  # The keys that `Contract` calls otherwise.


class Finding(NamedTuple):
    path: str
    message: str

    @classmethod
    def at(cls, path: Iterable[str | int], message: str) -> Self:
        """A schema's message starts with the value, which may be long."""
        return cls("$" + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path), message[-200:])

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class Malformed(InvalidContract):
    """A contract departs from its schema."""

    def __init__(self, problem: str, faults: Iterable[Finding]) -> None:
        self.faults = sorted(set(faults))
        super().__init__(problem + "".join(f"\n  {fault}" for fault in self.faults))


@dataclass(frozen=True)
class Contract:
    """Which plan made an output, from which source versions, and what holds for every row."""

    view: str
    """The output's name; `node` in the JSON of formats 2 and 3."""
    plan: str
    sources: dict[str, int]
    epoch: int
    not_null: list[str]
    checks: dict[str, str]
    unique: list[list[str]]
    digests: dict[str, str] = field(default_factory=dict)
    cursors: dict[str, Any] = field(default_factory=dict)
    table_ids: dict[str, str] = field(default_factory=dict)
    format: int = CONTRACT_FORMAT
    _: KW_ONLY
    engine: str | None = None
    engine_version: str | None = None
    sverify: str | None = None
    package: str | None = None
    semantics: str | None = None
    """`profile` in the JSON of format 2."""
    fingerprints: dict[str, str] | None = None

    def __post_init__(self) -> None:
        keep_as_list(self, "not_null")
        object.__setattr__(self, "unique", list(map(as_list, as_list(self.unique))))

    @property
    def rules(self) -> list[Rule]:
        """All its promises. `str` gives each as `--require` takes it."""
        uniques = (Unique(tuple(columns)) for columns in self.unique)
        return [*map(NotNull, self.not_null), *uniques, *map(Condition, self.checks.values())]

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read a record of format 1 to 3, leaving out unknown keys. Raises ValueError for a newer or malformed one."""
        from jsonschema import Draft202012Validator

        record, validator = parse_record(text), Draft202012Validator(json.loads(schema_text()))
        if isinstance(record, dict) and isinstance(number := record.get("format"), int) and number > max(_KEYS):
            problem = f"the contract has format {number} and this release reads up to {max(_KEYS)}."
            raise TooNew(problem, hint="Please upgrade sverify-cli.")
        if faults := [Finding.at(each.path, each.message) for each in validator.iter_errors(record)]:
            raise Malformed("the record is not a valid contract:", faults)
        return cls.from_record(record)

    @classmethod
    def from_record(cls, record: Any) -> Self:
        """From a parsed record that is known to be valid, as those in our own logs are. `from_json` takes any."""
        number = int(record.get("format", 1))
        values = {_ATTRIBUTES.get(key, key): record[key] for key in _KEYS[number] if key in record}
        versions = {name: int(version) for name, version in record["sources"].items()}
        values.update(format=number, epoch=int(record["epoch"]), sources=versions)
        return cls(**values)

    def to_record(self) -> dict[str, Any]:
        """The record as a dictionary, with the keys of the format that it was read in."""
        values = {key: getattr(self, _ATTRIBUTES.get(key, key)) for key in _KEYS[self.format]}
        return {key: value for key, value in values.items() if value is not None}

    def to_json(self) -> str:
        """The record as sinks store it: sorted keys, in the format that it was read in."""
        return json.dumps(self.to_record(), sort_keys=True)


def parse_record(text: str | bytes) -> Any:
    """Strict JSON, of any shape."""
    if len(text) > MAX_CONTRACT_SIZE:
        raise UsageError(f"a contract is at most {MAX_CONTRACT_SIZE >> 20} MiB.", "too-large", hint="Check the file.")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_no_constant)
    except (ValueError, RecursionError) as error:
        cure = "ODCS must say `kind: DataContract`. For rows, write `contract validate CONTRACT --data FILE`."
        hint = "" if text.lstrip()[:1] in ("{", b"{") else cure
        raise InvalidContract(f"the record is not valid JSON: {error}.", hint=hint) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key would silently drop a promise."""
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {listed(repeated)} is repeated")
    return dict(pairs)


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def schema_text() -> str:
    package = Path(__file__).parents[1]
    # A wheel carries the schemas inside the package; a checkout has them beside it.
    directory = package / "schemas" if (package / "schemas").is_dir() else package.parent / "schemas"
    return (directory / "sink-contract.schema.json").read_text("utf-8")


def warnings(record: Any) -> Iterator[Finding]:
    """What the schema allows, but is probably a mistake. The record may be of any shape."""
    if not isinstance(record, dict) or (number := record.get("format", 1)) not in list(_KEYS):
        return
    for key in record:
        if key not in _KEYS[number]:
            yield Finding(f"$.{key}", f"unknown key, ignored.{suggestion(key, _KEYS[number])}")
    with suppress(KeyError, TypeError, AttributeError, OverflowError):
        if record["epoch"] - (total := sum(record["sources"].values())):
            yield Finding("$.epoch", f"{record['epoch']} is not the sum of the source versions, {total}.")

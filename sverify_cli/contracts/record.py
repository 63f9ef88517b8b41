"""The contract record: its JSON, whose shape schemas/sink-contract.schema.json states, and where it was found."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

from sverify_cli.contracts import MAX_CONTRACT_SIZE, Finding, Malformed
from sverify_cli.errors import InvalidContract, SverifyError, TooNew, UsageError, listed, suggestion, without_passwords
from sverify_cli.events import notice
from sverify_cli.rules.model import Condition, NotNull, Rule, Unique
from sverify_cli.words import as_list, keep_as_list

if TYPE_CHECKING:
    from sverify_cli.contracts.odcs.contract import OdcsContract

CONTRACT_FORMAT = 1
"""The format that we write: every release of sverify reads it."""
FOOTER_KEY = "sverify.contract"

_COMMON_KEYS = ("format", "plan", "sources", "epoch", "not_null", "checks", "unique", "digests", "table_ids", "cursors")
_WRITER_KEYS = ("engine", "engine_version", "sverify", "package")
_KEYS = {
    1: (*_COMMON_KEYS, "view"),
    2: (*_COMMON_KEYS, "node", *_WRITER_KEYS, "profile"),
    3: (*_COMMON_KEYS, "node", *_WRITER_KEYS, "semantics", "fingerprints"),
}
_ATTRIBUTES = {"node": "view", "profile": "semantics"}  # The keys that `Contract` calls otherwise.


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


@dataclass(frozen=True)
class Found:
    """A contract, and where it was found."""

    location: str
    kind: Literal["json", "parquet", "delta", "iceberg", "view", "database", "odcs"]
    text: str | bytes
    where: str
    """For people."""
    commit: int | None = None
    """The Delta version or view version that carries it."""
    stale: str | None = None
    """Why the rows may no longer be the ones that the record is about."""

    @property
    def record(self) -> Any:
        """The JSON as it is stored, valid or not."""
        return parse_record(self.text)

    @property
    def contract(self) -> Contract:
        """The record as a `Contract`. Raises ValueError if it is not valid."""
        if self.kind == "odcs":
            problem = f"{self.location} is an ODCS file, which records no plan and no source versions."
            raise UsageError(problem, "no-lineage", hint="Name a contract that `contract record` or a view made.")
        with self._naming_it():  # Our own log needs no validation.
            return Contract.from_record(self.record) if self.kind == "view" else Contract.from_json(self.text)

    def odcs(self, object: str | None = None) -> "OdcsContract":
        """An ODCS file as an `OdcsContract`, of one object if that is named. Raises ValueError if it is not valid."""
        from sverify_cli.contracts.odcs.contract import OdcsContract
        from sverify_cli.contracts.odcs.document import require_valid

        if self.kind != "odcs":
            problem = f"{self.location} is not an ODCS file, so it has no object to pick."
            raise UsageError(problem, "no-object", hint="Leave out --object.")
        with self._naming_it():
            require_valid((contract := OdcsContract.parse(self.text)).document)
            return contract.choose(object)

    def promises(self, object: str | None = None) -> "Contract | OdcsContract":
        """`contract` or `odcs`, whichever it is."""
        return self.odcs(object) if self.kind == "odcs" or object is not None else self.contract

    @contextmanager
    def _naming_it(self) -> Iterator[None]:
        try:
            yield
        except SverifyError as error:
            error.problem = without_passwords(f"{self.location}: {error.problem}")
            raise

    def noting_staleness(self) -> Self:
        """Give a notice if it is stale."""
        if self.stale:
            notice(f"the contract of {self.location} is stale: {self.stale}.")
        return self


def no_record(location: str, why: str) -> InvalidContract:
    return InvalidContract(f"{location} has no contract: {why}.", "no-record")

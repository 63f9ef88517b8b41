"""The contract record and its JSON."""

import json
from collections import Counter
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, NoReturn, Self

from sverify_cli.contracts import shape
from sverify_cli.errors import InvalidContract, TooNew, UsageError, listed
from sverify_cli.words import as_list, keep_as_list

CONTRACT_FORMAT = 1
"""The format that we write: every release of sverify reads it."""
NEWEST_FORMAT = 3
MAX_CONTRACT_SIZE = 4 << 20
FOOTER_KEY = "sverify.contract"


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

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read a record of format 1 to 3, leaving out unknown keys. Raises ValueError for a newer or malformed one."""
        return cls.from_record(parse_record(text))

    @classmethod
    def from_record(cls, record: Any) -> Self:
        """`from_json` for a record that is already parsed."""
        require_readable(record)
        if faults := shape.faults(record):
            raise InvalidContract("the record is not a valid contract:" + "".join(f"\n  {fault}" for fault in faults))
        number = int(record.get("format", 1))
        attributes = {key: attribute for attribute, key in _renamed(number).items()}
        values = {attributes.get(key, key): record[key] for key in shape.known_keys(record) if key in record}
        versions = {name: int(version) for name, version in record["sources"].items()}
        values.update(format=number, epoch=int(record["epoch"]), sources=versions)
        return cls(**values)

    def to_record(self) -> dict[str, Any]:
        """The record as a dictionary, with the keys of the format that it was read in."""
        keys, known = _renamed(self.format), shape.known_keys({"format": self.format})
        values = {keys.get(each.name, each.name): getattr(self, each.name) for each in fields(self)}
        return {key: value for key, value in values.items() if key in known and value is not None}

    def to_json(self) -> str:
        """The record as sinks store it: sorted keys, in the format that it was read in."""
        return json.dumps(self.to_record(), sort_keys=True)


def _renamed(number: int) -> dict[str, str]:
    """The JSON keys that differ from our attributes."""
    return {1: {}, 2: {"view": "node", "semantics": "profile"}}.get(number, {"view": "node"})


def require_readable(record: object) -> None:
    number = record.get("format") if isinstance(record, dict) else None
    if isinstance(number, int) and number > NEWEST_FORMAT:
        raise TooNew(
            f"the contract has format {number} and this release reads up to {NEWEST_FORMAT}: upgrade sverify-cli."
        )


def parse_record(text: str | bytes) -> Any:
    """Strict JSON, of any shape."""
    if len(text) > MAX_CONTRACT_SIZE:
        raise UsageError(f"a contract is at most {MAX_CONTRACT_SIZE >> 20} MiB. Check that this is one.", "too-large")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_no_constant)
    except (ValueError, RecursionError) as error:
        cure = ". If these are rows, check them with `contract validate CONTRACT --data FILE`."
        hint = "" if text.lstrip()[:1] in ("{", b"{") else cure
        raise InvalidContract(f"the record is not valid JSON: {error}{hint}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key would silently drop a promise."""
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {listed(repeated)} is repeated")
    return dict(pairs)


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")

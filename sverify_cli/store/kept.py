"""`KEPT`: which versions of a table still have their rows, and in which files."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from sverify_cli.errors import Damaged
from sverify_cli.store.checksummed import checksummed_json, parse_checksummed


@dataclass(frozen=True)
class Kept:
    oldest_version: int = 0
    """All from this one on are kept."""
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By an entry's checksum, the files that gc has put in place of those that its contents name."""
    earlier: tuple[tuple[int, int], ...] = ()
    """The first and last version of each older run. Those in between were collected before a push could send them."""

    @classmethod
    def parse(cls, content: bytes | None, path: Path) -> Self:
        if content is None:
            return cls()
        stored = parse_checksummed(content, path)
        try:
            earlier = tuple((int(first), int(last)) for first, last in stored.get("earlier", ()))
            return cls(int(stored["oldest_version"]), dict(stored.get("files", {})), earlier)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise Damaged(path, "is not a record of this store") from None

    def content(self) -> bytes:
        return checksummed_json(asdict(self))[0]

    @property
    def first(self) -> int:
        return self.earlier[0][0] if self.earlier else self.oldest_version

    def start_of(self, version: int) -> int:
        """Where the run begins that has this version or, if it was collected, the next run."""
        return next((first for first, last in self.earlier if version <= last), self.oldest_version)

    def has(self, version: int) -> bool:
        return version >= self.start_of(version)

    def since(self, version: int, files: dict[str, dict[str, Any]]) -> "Kept":
        earlier = tuple((max(first, version), last) for first, last in self.earlier if last >= version)
        return Kept(max(self.oldest_version, version), files, earlier)

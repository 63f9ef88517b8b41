"""What a command is given to read: one or more files, and all of them as one grid."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import PurePosixPath

import pyarrow as pa

from sverify_cli.errors import UnreadableInput, UsageError, listed
from sverify_cli.formats.arrow import snapshot_grid
from sverify_cli.formats.columns import difference
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Block, Grid, Page, mapped, renamed, with_names_of
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.strays import Sieve
from sverify_cli.formats.target import Naming, Target
from sverify_cli.formats.text import EmptyInput, TextFile
from sverify_cli.locations.locate import locate
from sverify_cli.locations.location import Database, Location
from sverify_cli.locations.parts import Part, Receipt, partition_of, parts_at, signs_of_more
from sverify_cli.rows.types import find_column, is_number, plain_type
from sverify_cli.values.cells import Cells, matches, nulled
from sverify_cli.values.numbers import MAYBE_GROUPED
from sverify_cli.values.render import as_text


class Delivery:
    """Pipes are drained when it is made, so make it before any lock is taken."""

    def __init__(
        self, locations: Sequence[Location], findings: Findings | None = None, receipts: Sequence[Receipt] = ()
    ) -> None:
        if not locations:
            raise UsageError("nothing to read.", hint="Give a file, a directory or an archive.")
        self.findings = findings or Findings()
        found = parts_at(locations, receipts)
        self.parts = [part for part in found if not (part.is_passed_over or part.is_under_way)]
        suffixes = {PurePosixPath(part.label).suffix for part in self.parts} - {""}
        passed_over = (part.label for part in found if part.is_passed_over)
        if alike := [label for label in passed_over if PurePosixPath(label).suffix in suffixes]:
            raise UnreadableInput(
                f"{alike[0]} looks like a part, but an underscore or another mark in its path says that it is none.",
                "ambiguous-part",
                hint="Name it beside the directory if it is one. If not, name the other files, or move it away.",
            )
        self.label = f"{locations[0]} and {len(locations) - 1:,} more" if len(locations) > 1 else f"{locations[0]}"
        self.ends_in_line_end: bool | None = None
        """Of the last part, once its grid is made. None in a format that cannot be cut short unnoticed."""
        self._reasons = dict.fromkeys(signs_of_more([part for part in found if not part.is_passed_over]))
        self._pages: dict[str, Page] = {}
        self._locations = locations
        self._receipts = {receipt.name: receipt for receipt in receipts}
        is_lone_file = len(self.parts) == 1 and self.parts[0].in_place is None
        self.only_file = TextFile(self.parts[0].label, self.parts[0].open(), self.findings) if is_lone_file else None
        """A lone file stays open, so that it is unpacked once and every pass reads the same bytes."""
        self._databases: dict[str, Callable[[Naming], Grid]] = {}

    @property
    def partial(self) -> list[str]:
        """Why the delivery says of itself that it is not whole. Complete once its grid is made."""
        reasons, pages = list(self._reasons), self._pages
        rows, total = sum(page.rows for page in pages.values()), max((page.total for page in pages.values()), default=0)
        if pages and all(page.more for page in pages.values()):
            reasons.append(f"{(label := next(reversed(pages)))} is a page with more to come: {pages[label].more}.")
        elif rows < total:
            reasons.append(f"{self.label} has {rows:,} row(s), and says that there are more in all.")
        return reasons

    def require_whole(self, accept: Sequence[str]) -> None:
        """The guard `partial`, for a command that only reads."""
        if (reasons := " ".join(self.partial)) and "partial" not in accept:
            hint = "To read those that are, pass --accept partial."
            raise UnreadableInput(f"not all rows are there: {reasons}", "partial", hint=hint)

    def grid(self, part: Part, naming: Naming) -> Grid:
        """The cells of one part."""
        is_database = isinstance(part.in_place, Database)
        if isinstance(part.in_place, Database):
            from sverify_cli.formats.database import DatabaseInput

            grid = self._databases.setdefault(part.label, DatabaseInput(part.in_place, self.findings).grid)(naming)
            if receipt := self._receipts.get(part.label):
                receipt.name = grid.label  # With the table that was chosen.
        elif part.in_place is not None:
            grid = snapshot_grid(part.in_place, naming, self.findings)
        else:
            file = self.only_file or TextFile(part.label, part.open(), self.findings)
            kind = file.recognise(naming.options)
            grid, is_database = kind.read(file, naming), kind.name == "sqlite"
        if naming.options.query is not None and not is_database:
            self.findings.note("query", f"--query is for a database, so all rows of {part.label} are read.")
        self._reasons |= dict.fromkeys(grid.partial)
        self.ends_in_line_end = grid.ends_in_line_end
        if grid.page:
            self._pages[part.label] = grid.page
        return grid

    def check_rejects(self, options: ReadOptions) -> None:
        """Before anything is read: the file of rejects can be written, and would not become or replace input."""
        if options.rejects is None:
            return
        (place := locate(options.rejects)).require_writable()
        for location in self._locations:
            if location.holds(place) or (not place.is_stream and place.is_same(location)):
                raise UsageError(f"--rejects {place} would be written over or into {location}.", hint="Name another.")


# Spark, Hive and Redshift write such a file for a task that had no rows.
_TASK_OUTPUT = re.compile(r"(?:.*/)?(?:part-[^/]*|\d{6}_\d+[^/]*|[^/]*(?<!\d)0\d{3}_part_\d\d[^/]*)")
_NO_PART = "If it is no part of the table, name the other files, out of any archive: one by one or as local DIR/*.csv."
_STEPS = 1000  # Of progress, in each part.


def combined_grid(delivery: Delivery, target: Target, options: ReadOptions) -> Grid:
    """A grid with no names has no rows."""
    if not delivery.parts:
        why = "".join(f" {reason}" for reason in delivery.partial)
        failure = UnreadableInput if why else EmptyInput
        raise failure(f"{delivery.label} holds no files to read.{why}", hint="Check the delivery.")
    naming, target = Naming(options, target.names), replace(target, rows=target.rows and cache(target.rows))
    if len(delivery.parts) == 1:
        return _part_grid(delivery, delivery.parts[0], naming, target)
    return _Parts(delivery, naming, target).grid()


def _part_grid(delivery: Delivery, part: Part, naming: Naming, target: Target) -> Grid:
    options = naming.options
    in_path = Naming(options, ()).changed(list(part.partition)).values()
    in_file = [name for name in naming.expected if find_column(name, list(in_path)) is None]
    grid = delivery.grid(part, Naming(options, in_file))
    reshape = partial(_reshaped, part=part, naming=naming)
    return Sieve(grid, naming, target, reshape, delivery.findings).grid() if grid.names else grid


def _reshaped(grid: Grid, part: Part, naming: Naming) -> Grid:
    """With the columns that the part's directories name, and under the table's names."""
    constants = {name: value for name, value in part.partition.items() if find_column(name, grid.names) is None}

    def cells(value: str | None, count: int) -> Cells:
        plain = Cells(nulled(pa.repeat(pa.scalar(value, pa.string()), count), ["", *naming.options.null]))
        return _with_decimal_points(plain, MAYBE_GROUPED) if "." in (value or "") else plain

    def with_constants(columns: Mapping[str, Cells], count: int) -> dict[str, Cells]:
        return {**columns, **{name: cells(value, count) for name, value in constants.items()}}

    if constants:
        grid = mapped(replace(grid, names=[*grid.names, *constants]), with_constants, repr(constants))
    return renamed(grid, naming.changed(grid.names))


@dataclass
class _Parts:
    """Each pass opens the parts anew, one after another. The first only gathers their columns."""

    delivery: Delivery
    naming: Naming
    target: Target

    def grid(self) -> Grid:
        names: list[str] = []
        parts: list[Grid] = []  # Without their rows, so that no file stays open.
        for each in self._grids():
            part = with_names_of(Grid(each.label, each.names, lambda: iter(()), 0, each.layout, each.delimiter), names)
            parts.append(part)
            self._require_same(part, parts[0])
            names = list(dict.fromkeys([*names, *part.names]))
            # Title lines in later parts are recognised by the names in the first.
            self.naming = self.naming if self.naming.expected else replace(self.naming, expected=names)
        if self.target.layout is None:
            self._require_partitions(names)
        as_text = {name for part in parts for name in part.names if part.field(name) is None}
        typed = {name: _widest_first(part.field(name) for part in parts) for name in names if name not in as_text}
        delimiters = dict.fromkeys(part.delimiter for part in parts)
        metadata = parts[0].layout.metadata if parts and parts[0].layout is not None else None
        return Grid(
            self.delivery.label,
            names,
            partial(self._blocks, names, as_text, has_semicolons=";" in delimiters),
            _STEPS * len(self.delivery.parts),
            pa.schema([found[0] for found in typed.values()], metadata) if typed else None,
            ";" if ";" in delimiters else None if None in delimiters else next(iter(delimiters), None),
            {name: [plain_type(field.type) for field in found[1:]] for name, found in typed.items()},
        )

    def _grids(self) -> Iterator[Grid]:
        empty = 0
        for part in self.delivery.parts:
            try:
                if (grid := _part_grid(self.delivery, part, self.naming, self.target)).names:
                    yield grid
            except EmptyInput as error:
                if not _TASK_OUTPUT.fullmatch(part.label):
                    raise UnreadableInput(error.problem, hint=error.hint) from None
                empty += 1
            except UnreadableInput as error:
                raise UnreadableInput(error.problem, error.code, hint=f"{error.hint} {_NO_PART}".strip()) from None
        if empty == len(self.delivery.parts):
            raise EmptyInput(f"all files of {self.delivery.label} are empty (zero bytes).", hint="Check the delivery.")

    def _require_same(self, grid: Grid, first: Grid) -> None:
        lacks, more = ([name for name in a.names if name not in b.names] for a, b in ((first, grid), (grid, first)))
        # A patch keeps the values of a column that it lacks, so one part cannot stand for it with NULLs.
        may_fill = len(lacks) < len(first.names) and not self.target.is_patch
        if (lacks or more) and not (may_fill and self.naming.options.fill_missing):
            cure = "--rename OLD=NEW matches two names" if lacks and more else "--drop COL leaves a column out"
            cure += ", and --fill-missing reads an absent one as NULL" if may_fill else ""
            raise UnreadableInput(
                f"{grid.label} has other columns than {first.label}: it {difference(lacks, more):.400}.",
                hint=f"{cure}. If it is CSV with no header, join the files with `cat`. {_NO_PART}",
            )

    def _require_partitions(self, names: list[str]) -> None:
        """Files that are named one by one lack the columns of their directories, which may be all that parts them."""
        parts = self.delivery.parts
        values = [partition_of(part.label) for part in parts if not part.partition]
        differing = [name for name in next(iter(values), ()) if len({each.get(name) for each in values}) > 1]
        if lost := [name for name in self.naming.changed(differing).values() if name not in names]:
            raise UnreadableInput(
                f"the path of {parts[0].label} names {listed(lost)}, which would not be read.",
                "ambiguous-part",
                hint="Give the directory above the partitions to have them as columns, "
                f"or pass --drop {shlex.quote(','.join(lost))}.",
            )

    def _blocks(self, names: list[str], as_text: set[str], *, has_semicolons: bool) -> Iterator[Callable[[], Block]]:
        may_infer_commas = has_semicolons and not self.naming.options.decimal_comma

        def whole(parse: Callable[[], Block], part: Grid) -> Block:
            block = parse()
            absent = Cells(pa.nulls(len(block), pa.string()))
            columns = {name: block.columns.get(name, absent) for name in names}
            columns |= {name: _untyped(columns[name].values) for name in as_text if part.field(name) is not None}
            if may_infer_commas and part.delimiter == ",":
                columns = {name: _with_decimal_points(cells, r"-?\d+\.\d+") for name, cells in columns.items()}
            return replace(block, columns=columns, share=_STEPS * block.share // max(part.extent, block.share, 1))

        for grid in self._grids():
            grid = with_names_of(grid, names)
            if unknown := [name for name in grid.names if name not in names]:
                raise UnreadableInput(f"{grid.label} gained {listed(unknown)} while it was read.", hint="Try again.")
            for parse in grid.blocks():
                yield partial(whole, parse, grid)


def _untyped(values: pa.Array) -> Cells:
    """A typed column beside parts of text, as JSON would have it."""
    return Cells(as_text(values), pa.repeat(values.type != pa.string(), len(values)), from_json=True)


def _with_decimal_points(cells: Cells, pattern: str) -> Cells:
    """In a path, or between commas, 1.234 is a fraction even if other cells would write a thousand so."""
    if cells.values.type != pa.string():
        return cells
    return replace(cells, literal=matches(cells.bare, pattern).fill_null(False))


def _widest_first(fields: Iterable[pa.Field | None]) -> list[pa.Field]:
    """One of each type. The widest is tried first, so that the order of the parts does not matter."""

    def width(field: pa.Field) -> tuple[bool, bool, int, int, str]:
        kind = plain_type(field.type)
        unit = ["s", "ms", "us", "ns"].index(getattr(kind, "unit", "s"))
        bits = kind.bit_width if is_number(kind) else len(str(kind))
        return kind != pa.null(), is_number(kind) and not pa.types.is_integer(kind), bits, unit, str(kind)

    return list({field.type: field for field in sorted(filter(None, fields), key=width, reverse=True)}.values())

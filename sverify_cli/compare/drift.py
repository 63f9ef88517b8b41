"""Text columns whose values have changed in kind or only in spelling, which no type can catch."""

import json
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import is_number, type_name
from sverify_cli.values import numbers
from sverify_cli.values.cells import Cells, matches
from sverify_cli.values.infer import inferred_ladder
from sverify_cli.values.locale import Locale
from sverify_cli.values.readings import narrowed
from sverify_cli.values.render import shown

_SAMPLE = 1000
_INFERRED = inferred_ladder(Locale(), nested=False)


@dataclass(frozen=True)
class Drift:
    """A write to a table. Each notice is given on the night of the change, and not again."""

    name: str
    before: Bag
    change: Change
    after: Bag

    def notices(self, samples: Mapping[str, Cells], *, is_batch: bool) -> Iterator[str]:
        """`samples` are some new cells of each text column. They spare a look at the tables on ordinary nights."""
        for column, sample in samples.items() if self.change else ():
            if self.before.schema.field(column).type != pa.string():
                continue
            found = [self._became_numbers(column, sample, is_batch)]
            if not is_batch and self.change.deletes:
                found += [self._became_empty(column, sample), self._respelled_json(column, sample)]
            yield from filter(None, found)

    def _became_numbers(self, column: str, sample: Cells, is_batch: bool) -> str | None:
        ladder = narrowed(_INFERRED, sample)
        if not is_number(ladder[0].type):
            return None
        if not _has(self.before, column, ".+"):
            past = "had no values"
        # Codes such as 00742 and +4930 are text for good reason, even on a night that has none.
        elif not is_batch and not _is_all(
            self.change.deletes, column, rf"\s*(?:{numbers.FINITE}|\+?\d+|{numbers.NOT_FINITE})?\s*"
        ):
            past = "once held other text"
        else:
            return None
        for batch in self.after.batches([column]):
            if not is_number((ladder := narrowed(ladder, Cells(batch.column(0))))[0].type):
                return None
        flags = f"--type {shlex.quote(f'{column}={type_name(ladder[0].type)}')} --allow-schema-change"
        how = (
            f"run `sverify-cli snapshot {self.name} | sverify-cli replace {self.name} - {flags}`"
            if is_batch
            else f"replace it with {flags}"
        )
        return (
            f"column {column!r} now holds only numbers, but it is text because it {past}, so 100 comes before 20. "
            f"To make it a number, {how}."
        )

    def _became_empty(self, column: str, sample: Cells) -> str | None:
        if not pc.equal(sample.values, "").true_count or _has(self.before, column, ""):
            return None
        if not any(batch.column(0).null_count for batch in self.change.deletes.batches([column])):
            return None
        return (
            f'column {column!r} had NULL and now has empty text (""), which counts as a change. '
            "If this file's writer quotes everything, pass --null ''."
        )

    def _respelled_json(self, column: str, sample: Cells) -> str | None:
        if not matches(sample.values, r"(?s)[\[{].*[\]}]").true_count:
            return None
        sides = (self.change.deletes, self.change.inserts)
        old, new = (set(side.head(_SAMPLE).table([column]).column(0).drop_null().to_pylist()) for side in sides)
        meanings = set(map(_meaning, old - new)) - {None}
        if (example := next((text for text in sorted(new - old) if _meaning(text) in meanings), None)) is None:
            return None
        return (
            f"column {column!r} is JSON text, and {shown(pa.array([example]))[0]} differs from before only in key "
            "order or spacing, which counts as a change. Pass every delivery through `jq -cS .`, or leave "
            f"the column out of `changes` with --ignore {shlex.quote(column)}. "
            f"--type {shlex.quote(f'{column}=string')} takes the text as it is, without this notice."
        )


def text_samples(rows: Bag, leaving_out: Collection[str]) -> dict[str, Cells]:
    first = rows.head(_SAMPLE).table()
    names = (field.name for field in first.schema if field.type == pa.string() and field.name not in leaving_out)
    return {name: Cells(first[name].combine_chunks()) for name in names}


def _has(rows: Bag, column: str, pattern: str) -> bool:
    return any(matches(batch.column(0), f"(?s){pattern}").true_count for batch in rows.batches([column]))


def _is_all(rows: Bag, column: str, pattern: str) -> bool:
    return not any(matches(batch.column(0), pattern).false_count for batch in rows.batches([column]))


def _meaning(text: str) -> str | None:
    try:
        value = json.loads(text, parse_int=lambda digits: [digits], parse_float=lambda digits: [digits])
    except (ValueError, RecursionError):
        return None
    return json.dumps(value, sort_keys=True) if text.startswith(("{", "[")) else None

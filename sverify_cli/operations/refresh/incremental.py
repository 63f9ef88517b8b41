"""A view's new rows: from its inputs' changes where that is known to be safe, and otherwise from all their rows."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Literal

import pyarrow as pa

from sverify_cli.compare.difference import net_change
from sverify_cli.errors import Collected, SqlError
from sverify_cli.operations.refresh.inputs import Input, admitted
from sverify_cli.rows.bag import Bag, MemoryBag, Stream
from sverify_cli.rows.change import Change
from sverify_cli.sql.delta import CHANGED, DELETES, INSERTS, NEARBY, NEW, OLD, Delta, Obstacle, as_output
from sverify_cli.sql.plan import Plan
from sverify_cli.sql.session import FEW_ROWS
from sverify_cli.sql.totals import TOTALS, Totals
from sverify_cli.sql.tree import Node, as_table, everything_in, integer, limited, named_table, nodes
from sverify_cli.store import fs
from sverify_cli.store.commit import Commit
from sverify_cli.store.entry import Entry
from sverify_cli.store.proposal import Proposal, Staged
from sverify_cli.store.table import DiskTable

# A change is held in memory while a recomputation streams, so past this size and a share recomputing is cheaper.
_MANY_ROWS = 500_000
# All running totals are read and written in each refresh. With more groups than this, few are likely to be touched.
_MOST_TOTALS = 100_000
_TOO_MANY_TOTALS = pa.table({})
_STORED, _UNSORTED = "stored$totals", "unsorted$rows"
_OTHER_ROWS = "its stored rows are not those that the query gave"

Method = Literal["changed rows", "touched groups", "running totals"]


class Updater:
    def __init__(self, plan: Plan, inputs: Mapping[str, Input], view: DiskTable, commit: Commit) -> None:
        self._plan, self._inputs, self._view, self._commit = plan, inputs, view, commit
        self._totals = _TOO_MANY_TOTALS
        self.method: Method = "changed rows"

    def propose(self, reason: str | None) -> tuple[Proposal, str | None]:
        """With a `reason` the view is recomputed. Also gives why it was, or None if it was updated."""
        head = self._commit.head
        before = self._view.rows(head) if head else MemoryBag.empty(self._plan.schema)
        try:
            new = self._update(head, before) if head and not reason else self._recompute()
        except Obstacle as obstacle:
            new, reason = self._recompute(), str(obstacle)
        if isinstance(new, Change):
            assert head is not None
            return Proposal.of_change(head, before, new), None
        return Proposal.of_rows(new, before if head else None, net_change(before, new.rows)), reason

    def keep_totals(self, entry: Entry) -> None:
        """Stored for `entry`, so they are ignored unless that is committed."""
        if self._plan.totals is not None:
            with suppress(OSError):
                fs.make_restricted(self._view.cache.directory, self._view.access)
                self._view.cache.store_totals(entry, self._plan.totals.identity, self._totals)

    def _recompute(self) -> Staged:
        plan, self._totals = self._plan, _TOO_MANY_TOTALS
        plan.close()  # Nothing of an attempt that failed stays in DuckDB.
        if plan.totals is not None:
            tables = {tag: self._inputs[name].admitted for tag, name in plan.flat.tables.items()}
            with suppress(SqlError):  # The query itself may still run, and if not, it says why in its own terms.
                self._set_totals(plan.totals.adding, tables)
                return self._commit.write_rows(plan.results(plan.totals.from_totals))
        return self._commit.write_rows(plan.run(admitted(self._inputs)))

    def _update(self, head: Entry, before: Bag) -> Change | Staged:
        """The view's change or, if they have an order, all its rows. Raises `Obstacle` if it has to be recomputed."""
        plan = self._plan
        try:
            if plan.totals is not None and (rows := self._from_totals(plan.totals, head)) is not None:
                self.method = "running totals"
                if any(_is_sorted_or_limited(node) for node in nodes(plan.flat.tree) if "modifiers" in node):
                    return self._commit.write_rows(Stream(plan.schema, rows.batches()))
                return Change.between(before, rows).loaded()
            if not self._changed():
                return Change.none(plan.schema)
            if _is_sorted_or_limited(plan.flat.tree):
                order = _FinalOrder(plan)
                return self._commit.write_rows(order.after(before, self._change(order.unsorted, None)))
            change = self._change(plan.flat.tree, len(before))
        except (SqlError, Collected):
            # A join's change pairs rows that never coexisted, so it can fail where the whole query does not.
            raise Obstacle("the query could not be run on the change alone") from None
        if before.lacking(change.deletes.loaded()):
            raise Obstacle(_OTHER_ROWS)
        return change

    def _from_totals(self, totals: Totals, head: Entry) -> MemoryBag | None:
        if (stored := self._view.cache.totals(head, totals.identity)) is None:
            raise Obstacle("its running totals are not in the cache")
        if not stored.num_columns:
            return None
        gained, lost = [_STORED], []
        for number, delta in enumerate(self._deltas(totals.adding, adds_up=True)):
            lost.append(f"lost${number}")
            gained.append(f"gained${number}")
            self._plan.fill(lost[-1], delta.lost)
            self._plan.fill(gained[-1], delta.gained)
        self._set_totals(totals.merging(gained, lost), {_STORED: MemoryBag(stored)})
        with suppress(SqlError):  # A group has a float that only its own rows can add up.
            return self._plan.results(totals.from_totals).loaded()
        self._plan.close()
        return None

    def _set_totals(self, query: Node, tables: Mapping[str, Bag]) -> None:
        if self._plan.fill(TOTALS, query, tables) <= _MOST_TOTALS:
            self._totals = self._plan.session().run(f"FROM {TOTALS}").loaded().table()

    def _change(self, query: Node, rows_before: int | None) -> Change:
        steps = [Change.none(self._plan.schema)]
        for delta in self._deltas(query):
            if delta.cuts:
                self.method = "touched groups"
            # Counting all groups would take a scan, so the view's rows stand in for their number.
            if delta.groups and rows_before and len(self._inputs[delta.table].admitted) > _MANY_ROWS:
                self._require_few(delta.groups, "touched$groups", rows_before // 4, delta.table)
            steps.append(Change(self._loaded(delta.lost, delta.table), self._loaded(delta.gained, delta.table)))
        return Change.sum(steps).loaded()

    def _changed(self) -> dict[str, Change]:
        changes = {}
        for name, source in self._inputs.items():
            if name in self._plan.schemas and source.comparison:
                if len(source.comparison.change) > max(_MANY_ROWS, source.entry.contents.rows // 4):
                    raise Obstacle(f"much of {name} changed")
                changes[name] = source.admitted_change.loaded()
        return {name: change for name, change in changes.items() if change}

    def _deltas(self, query: Node, *, adds_up: bool = False) -> Iterator[Delta]:
        """Move the occurrences from old to new one at a time. Each step comes when the session has its tables."""
        flat, changes = self._plan.flat, self._changed()
        deltas = {tag: Delta(flat, query, tag, adds_up=adds_up) for tag, name in flat.tables.items() if name in changes}
        waiting = set(deltas)
        for tag, delta in deltas.items():
            waiting.remove(tag)
            source, change = self._inputs[name := flat.tables[tag]], changes[name]
            tables = {
                other: self._inputs[table].admitted_before if other in waiting else self._inputs[table].admitted
                for other, table in flat.tables.items()
                if other != tag
            }
            tables |= {DELETES: change.deletes, INSERTS: change.inserts}
            if delta.cuts:
                both = MemoryBag.concat([change.deletes.loaded(), change.inserts.loaded()])
                tables |= {OLD: source.admitted_before, NEW: source.admitted, CHANGED: both}
            self._plan.session(tables, is_small=len(flat.tables) == 1 and sum(map(len, tables.values())) <= FEW_ROWS)
            if delta.nearby:
                self._require_few(delta.nearby, NEARBY, max(_MANY_ROWS, len(source.admitted) // 10), name)
            yield delta

    def _require_few(self, query: Node, table: str, most: int, name: str) -> None:
        if self._plan.fill(table, limited(everything_in(as_table(query)), most + 1)) > most:
            raise Obstacle(f"the change touches much of {name}")

    def _loaded(self, query: Node, name: str) -> MemoryBag:
        kept, room = [], max(_MANY_ROWS, max(len(source.admitted) for source in self._inputs.values()) // 4)
        for batch in self._plan.results(query).batches:
            if (room := room - batch.num_rows) < 0:
                raise Obstacle(f"the change of {name} touches much of the view")
            kept.append(batch)
        return MemoryBag(pa.Table.from_batches(kept, self._plan.schema))


def _is_sorted_or_limited(query: Node) -> bool:
    return any(each["type"] != "DISTINCT_MODIFIER" for each in query["modifiers"])


class _FinalOrder:
    """A final ORDER BY and LIMIT, which are run again on the view's own rows and their change.

    Raises `Obstacle` unless the view's own columns tell the order of its rows.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, tree = plan, plan.flat.tree
        distinct = [each for each in tree["modifiers"] if each["type"] == "DISTINCT_MODIFIER"]
        order, *limits = tree["modifiers"][len(distinct) :]
        if plan.flat.follows_arrival or order["type"] != "ORDER_MODIFIER":
            raise Obstacle("its query leaves an order open, or has a collation")
        self._count = integer(limits[0].get("limit")) if limits else None
        if limits and (not self._count or limits[0]["offset"] or limits[0].get("limit_type") != "ROW_COUNT"):
            raise Obstacle("its LIMIT has an OFFSET, or is not a plain number")
        if any(name in str(kind) for kind in plan.flat.bound(tree).types for name in ("ENUM", "UUID", "INTERVAL")):
            raise Obstacle("it is sorted, and has a type that is stored as another")
        is_order_needed = any(each["distinct_on_targets"] for each in distinct)
        self.unsorted = tree | {"modifiers": [*distinct, order] if is_order_needed else distinct}
        terms = [term | {"expression": as_output(term["expression"], tree)} for term in order["orders"]]
        modifiers = [order | {"orders": terms}, *limits]
        self._sorting = everything_in(named_table(_UNSORTED)) | {"modifiers": modifiers}

    def after(self, before: Bag, change: Change) -> Stream:
        """`change` is that of `unsorted`. Every row that a LIMIT cut off comes after the last of `before`."""
        self._plan.close()  # A session that was enough for the change may not be for the view.
        if len(before) != self._count:
            if before.lacking(change.deletes.loaded()):
                raise Obstacle(_OTHER_ROWS)
            return self._sorted(change.applied_to(before))
        first = self._sorted(before).loaded()
        candidates = MemoryBag.concat([Change.between(first, change.deletes).deletes.loaded(), change.inserts.loaded()])
        rows, last = self._sorted(candidates).loaded(), MemoryBag(first.table().slice(len(first) - 1))
        if Change.between(rows, self._sorted(MemoryBag.concat([candidates, last])).loaded()):
            raise Obstacle("a row has left its LIMIT, and the next one is not known")
        return Stream(rows.schema, rows.batches())

    def _sorted(self, rows: Bag) -> Stream:
        return self._plan.results(self._sorting, {_UNSORTED: rows})

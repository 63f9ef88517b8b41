"""Random histories against a Counter."""

import shutil
import tempfile
from collections import Counter
from unittest import mock

import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from sverify_cli import Changes, Guards, Project, Refused, StaticSource
from sverify_cli.store import proposal, table
from tests import oracle
from tests.strategies import table_of

NAN = float("nan")
SCHEMA = pa.schema(
    {"n": pa.int64(), "x": pa.float64(), "nested": pa.list_(pa.struct({"y": pa.float64(), "s": pa.string()}))}
)
# Few values, so that rows repeat.
row = st.tuples(
    st.sampled_from([None, 0, 1]),
    st.sampled_from([None, NAN, -NAN, 0.0, -0.0]),
    st.sampled_from([None, [], [None], [{"y": -0.0, "s": ""}], [{"y": 0.0, "s": ""}], [{"y": NAN, "s": None}]]),
)
rows = st.lists(row, max_size=8)


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.mkdtemp()
        # Low limits bring compactions, folds and both ways of adding up changes into short histories.
        self.patches = [
            mock.patch.multiple(proposal, _KEPT_CHANGE_ROWS=9, PATCHED_SHARE=3),
            mock.patch.object(proposal, "_most_patches", lambda rows: 3),
            mock.patch.object(table, "_MOST_CHANGES_ADDED", 3),
        ]
        for patch in self.patches:
            patch.start()

    def teardown(self):
        for patch in self.patches:
            patch.stop()
        shutil.rmtree(self.directory)

    @initialize(first=rows)
    def init(self, first):
        self.project, self.oldest = Project(self.directory), 0
        self.project.init("t", table_of(first, SCHEMA))
        self.sources = [self.project.source("t"), StaticSource(table_of(first, SCHEMA), name="t")]
        self.versions = {0: oracle.bag(table_of(first, SCHEMA))}

    @property
    def latest(self):
        return max(self.versions)

    @property
    def kept(self):
        return [version for version in sorted(self.versions) if version >= self.oldest]

    @rule(inserts=rows, strays=st.lists(row, max_size=1), gap=st.integers(1, 3), data=st.data())
    def apply(self, inserts, strays, gap, data):
        held = [tuple(each.values()) for each in self.sources[0].table.to_pylist()]
        deletes = [each for each in held if data.draw(st.booleans())] + strays
        removed, added = oracle.bag(table_of(deletes, SCHEMA)), oracle.bag(table_of(inserts, SCHEMA))
        is_possible = removed <= self.versions[self.latest]
        for source in self.sources:
            try:
                source.apply(Changes(inserts, deletes), self.latest + gap)
            except Refused:
                assert not is_possible
            else:
                assert is_possible
        if is_possible:
            self.versions[self.latest + gap] = self.versions[self.latest] - removed + added

    @rule(new=rows)
    def replace(self, new):
        self.deliver(new, any_order=False)

    def deliver(self, new, any_order):
        for source in self.sources:
            source.replace(table_of(new, SCHEMA), self.latest + 1, guards=Guards(any_order=any_order))
            # As text, in which the two zeros differ.
            assert any_order or repr(source.table.to_pylist()) == repr(table_of(new, SCHEMA).to_pylist())
        self.versions[self.latest + 1] = oracle.bag(table_of(new, SCHEMA))

    @rule(edits=st.lists(st.tuples(st.integers(0, 20), st.none() | row), max_size=3), any_order=st.booleans())
    def deliver_an_edited_copy(self, edits, any_order):
        """Each edit inserts a row somewhere, or else takes one out and, from an odd place, puts it first."""
        new = [tuple(each.values()) for each in self.sources[0].table.to_pylist()]
        for place, added in edits:
            if added:
                new.insert(place, added)
            elif new:
                new[:0] = [new.pop(place % len(new))] * (place % 2)
        self.deliver(new, any_order)

    @rule(data=st.data())
    def restore(self, data):
        wanted = data.draw(st.sampled_from(self.kept))
        for source in self.sources:
            source.restore(wanted)
        self.versions[self.latest + 1] = self.versions[wanted]

    @rule()
    def lose_the_cache(self):
        shutil.rmtree(f"{self.directory}/.sverify/cache", ignore_errors=True)

    @precondition(lambda self: len(self.versions) > 1)
    @rule(data=st.data())
    def compare(self, data):
        since, until = sorted(data.draw(st.sampled_from(self.kept)) for _ in range(2))
        old, new = self.versions[since], self.versions[until]
        for source in self.sources:
            batch = source.at(until).changes(since)
            assert (oracle.bag(batch.inserts), oracle.bag(batch.deletes)) == (new - old, old - new)
            assert oracle.bag(source.at(since).table) == old

    @rule(key=st.sampled_from([(), "n", "n,x"]))
    def replay_the_history(self, key):
        events, held = self.project.history("t", key=key).table, Counter()
        is_added = pc.field("_op").isin(["insert", "update_after"])
        for version in self.kept:
            rows = events.filter(pc.field("_version") == version)
            removed, added = (oracle.bag(rows.filter(side).select(SCHEMA.names)) for side in (~is_added, is_added))
            assert removed <= held
            held = held - removed + added
            assert held == self.versions[version]

    @rule()
    def look_up_spells(self):
        spells = self.project.history("t", scd2=True).table
        for version, expected in self.versions.items():
            began, ended = pc.field("_from_version") <= version, pc.field("_to_version") <= version
            current = spells.filter(began & (pc.field("_to_version").is_null() | ~ended))
            assert oracle.bag(current.select(SCHEMA.names)) == (expected if version >= self.oldest else Counter())

    @rule(keep=st.integers(2, 9))
    def collect(self, keep):
        self.project.gc(keep=keep)
        self.oldest = self.kept[-keep:][0]

    @invariant()
    def agrees_with_the_counter(self):
        expected: Counter = self.versions[self.latest]
        for source in self.sources:
            assert source.version == self.latest
            assert oracle.bag(source.table) == expected
            assert source.digest == oracle.digest_of(SCHEMA, expected)


TestHistory = History.TestCase
TestHistory.settings = settings(stateful_step_count=25)

"""A view's SQL file: its header of rules, its query, and the plan that identifies both."""

import hashlib
import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Self, cast, get_args

from sverify_cli.contracts.lineage import plan_of, read_plans
from sverify_cli.errors import UnreadableInput, UsageError
from sverify_cli.locations.locate import locate
from sverify_cli.locations.location import TreeLocation
from sverify_cli.operations.refresh.tokens import Token, hashed_words, tokenize
from sverify_cli.rules.model import Rule, parse_promises, parse_rules
from sverify_cli.store.entry import ENGINE
from sverify_cli.store.names import NAME
from sverify_cli.words import FilePath, Policy

_DIRECTIVE = re.compile(
    r'--\s*(?:requires\s+"?(?P<table>[\w-]+)"?|(?P<word>ensures|on_violation))\s*:\s*(?P<value>\S.*)'
)
_ENGINE_LINE = re.compile(r"--\s*engine\s*:\s*(\S+)\s*")
# What follows "Requires" or "Ensures" in a sentence for people.
_PROSE = re.compile(r" (?:by\b.*|(?:that|the|an?|every|each|all|no|we|this|it|to|for) [^<>=(]*)")
# A row of signs, such as `=====`, only rules off the header.
_CONTINUATION = re.compile(r"\s*(?:(?:and|or)\b|(?:[<>=!]=?|<>|\|\||[-+*/%](?=\s))\s*[\w'\"(-]*[\w'\"])", re.IGNORECASE)
_HEADER_FORMS = "`-- requires TABLE: RULE`, `-- ensures: RULE` or `-- on_violation: error|quarantine|hold`"


@dataclass(frozen=True)
class ViewFile:
    name: str
    label: str
    path: Path | None
    """None unless it is a local file."""
    text: str
    """The whole file."""
    sql: str
    requires: dict[str, list[Rule]]
    ensures: list[Rule]
    on_violation: Policy | None
    other_engine: str | None
    """What an `-- engine:` line names, unless that is DuckDB."""

    @classmethod
    def load(cls, given: FilePath) -> Self:
        location = locate(given)
        if not isinstance(location, TreeLocation):
            raise UsageError(
                "a view is named after its file, so it cannot come from stdin. Save it as NAME.sql.", "bad-name"
            )
        try:
            with location.reading() as file:
                text = sql_text(file.read(), location.label)
        except UnreadableInput as error:
            raise UnreadableInput(f"{error} A view is an SQL file, such as big_orders.sql.") from None
        if not NAME.fullmatch(name := PurePath(location.path or location.label).stem):
            raise UsageError(
                f"{location}: a view is named after its file, so use letters, digits, '_' and '-' there.", "bad-name"
            )
        # Only here: SQL that is stored already must stay readable, or its file could not be found to be mended.
        for number, (above, line) in enumerate(pairwise(map(str.strip, text.split("\n"))), 2):
            if _DIRECTIVE.fullmatch(above):
                _require_unwrapped(above, line, f"{location.label}, line {number}")
        return cls.parse(name, text, location.label, location.path)

    @classmethod
    def parse(cls, name: str, text: str, label: str, path: Path | None = None) -> Self:
        tokens = tokenize(text, label)
        requires: dict[str, list[str]] = {}
        ensures, policies, engines, line = [], set(), set(), 1
        for token in tokens:
            place, line = f"{label}, line {line}", line + token.text.count("\n")
            if token.kind != "comment":
                continue
            if engine := _ENGINE_LINE.fullmatch(token.text):
                engines.add(engine[1].lower())
            elif directive := _directive(token.text, place):
                value = directive["value"].strip()
                if directive["table"]:
                    requires.setdefault(directive["table"], []).append(value)
                elif directive["word"] == "ensures":
                    ensures.append(value)
                else:
                    policies.add(value)
        if len(policies) > 1 or policies - set(get_args(Policy)):
            raise UsageError(f"{label}: give on_violation once, as error, quarantine or hold.", "bad-header")
        return cls(
            name,
            label,
            path,
            text,
            _without_ending(tokens),
            {table: parse_rules(texts) for table, texts in requires.items()},
            parse_promises(ensures),
            cast(Policy | None, next(iter(policies), None)),
            min(engines - {ENGINE}, default=None),
        )

    @property
    def rules(self) -> list[Rule]:
        return [*(rule for rules in self.requires.values() for rule in rules), *self.ensures]

    def requires_of(self, table: str) -> list[Rule]:
        return [rule for name, rules in self.requires.items() if name.lower() == table.lower() for rule in rules]

    @property
    def words(self) -> list[str]:
        """The query without its layout and comments."""
        return hashed_words(self.sql, self.label)

    @property
    def plan(self) -> str:
        """A hash of what decides the rows: not of layout, of other comments, or of anything the engine prints."""
        return self.plan_on(ENGINE)

    def plan_on(self, engine: str | None) -> str:
        """The engine is hashed too, so that no view is ever updated in place with rows of another dialect."""

        def rule_words(rules: list[Rule]) -> list[list[str]]:
            return [hashed_words(str(rule), self.label) for rule in rules]

        requires = {table: rule_words(rules) for table, rules in self.requires.items()}
        parts = [
            "sverify-cli view 1",
            self.words,
            requires,
            rule_words(self.ensures),
            self.on_violation,
        ]
        if engine:
            parts.append(engine)
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def sql_text(content: bytes, label: str) -> str:
    """With the line ends that every plan was hashed with."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeError:
        raise UnreadableInput(f"cannot read {label}: it is not UTF-8.") from None


def is_plan(recorded: str, files: Sequence[FilePath]) -> bool:
    """A recorded contract's plan is a hash of bytes, and a view's is one of meaning."""
    plans = read_plans(files)
    if plan_of(plans) == recorded:
        return True
    with suppress(UsageError):
        label = ", ".join(locate(file).label for file in files)
        return len(plans) == 1 and ViewFile.parse("", sql_text(plans[0], label), label).plan == recorded
    return False


def _directive(comment: str, place: str) -> re.Match[str] | None:
    if directive := _DIRECTIVE.fullmatch(comment):
        return directive
    for line in comment.splitlines():
        # A misspelt rule would otherwise be a comment, and the view would quietly go without it.
        opening = re.match(r"[-/*\s]*(on[ _-]?\w+|\w+)(.*)", line.lower())
        if not opening or _PROSE.fullmatch(opening[2]):
            continue
        if get_close_matches(opening[1], ["requires", "ensures", "on_violation"], cutoff=0.81):
            raise UsageError(
                f"{place}: {line.strip()!r} is nearly a header line.", "bad-header", hint=f"Write {_HEADER_FORMS}."
            )
    return None


def _require_unwrapped(rule: str, comment: str, place: str) -> None:
    """The rest of a rule on the next line would be a comment, and the view would quietly go without it."""
    if _DIRECTIVE.fullmatch(comment) or not comment.startswith("--"):
        return
    own, text = (line.removeprefix("--").expandtabs() for line in (rule, comment))
    is_indented = text.strip() and len(text) - len(text.lstrip()) > max(len(own) - len(own.lstrip()), 1)
    if is_indented or _CONTINUATION.match(text):
        raise UsageError(
            f"{place}: {comment.strip()!r} seems to continue the line above, but would count only as a comment.",
            "bad-header",
            hint="Write the rule on one line. If this is a comment, put an empty line before it.",
        )


def _without_ending(tokens: list[Token]) -> str:
    end = len(tokens)
    while end and (tokens[end - 1].is_layout or tokens[end - 1].keyword == ";"):
        end -= 1
    return "".join(token.text for token in tokens[:end])

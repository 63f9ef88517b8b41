"""A view's SQL file: its header of rules, its query, and the plan that identifies both."""

import hashlib
import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Self, cast, get_args

from sverify_cli.contracts.lineage import plan_of, read_plans
from sverify_cli.contracts.rules import Condition, Rule, parse_rules
from sverify_cli.errors import UnreadableInput, UsageError
from sverify_cli.locations.locate import locate
from sverify_cli.sql.tokens import Token, first_call, significant, tokenize
from sverify_cli.store.names import NAME
from sverify_cli.words import FilePath, Policy

_DIRECTIVE = re.compile(
    r'--\s*(?:requires\s+"?(?P<table>[\w-]+)"?|(?P<word>ensures|on_violation))\s*:\s*(?P<value>\S.*)'
)
# What follows "Requires" or "Ensures" in a sentence for people.
_PROSE = re.compile(r" (?:by\b.*|(?:that|the|an?|every|each|all|no|we|this|it|to|for) [^<>=(]*)")
_HEADER_FORMS = "`-- requires TABLE: RULE`, `-- ensures: RULE` or `-- on_violation: error|quarantine|hold`"

# Their values do not follow from the rows.
VOLATILE_CALLS = frozenset(
    {"NOW", "TODAY", "RANDOM", "RAND", "UUID", "GEN_RANDOM_UUID", "VERSION", "INPUT_FILE_NAME", "FILE_ROW_INDEX"}
)
VOLATILE_WORDS = frozenset({"CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP"})

# Their case is layout. Both lists are part of every stored plan, so they never change.
_COMMON_CALLS = frozenset({"AVG", "CAST", "COALESCE", "COUNT", "MAX", "MIN", "SUM"})
_KEYWORDS = frozenset(
    re.findall(
        r"\w+",
        """ALL AND AS ASC BETWEEN BY CASE CROSS DESC DISTINCT ELSE END EXCEPT EXISTS FALSE FROM FULL GROUP HAVING IN
        INNER INTERSECT IS JOIN LEFT LIKE LIMIT NOT NULL OFFSET ON OR ORDER OUTER OVER PARTITION RIGHT SELECT THEN
        TRUE UNION USING VALUES WHEN WHERE WITH""",
    )
)


@dataclass(frozen=True)
class ViewFile:
    name: str
    label: str
    tokens: list[Token]
    requires: dict[str, list[Rule]]
    ensures: list[Rule]
    on_violation: Policy | None

    @classmethod
    def load(cls, given: FilePath) -> Self:
        location = locate(given)
        if location.path is None:
            raise UsageError(
                "a view is named after its file, so it cannot come from stdin. Save it as NAME.sql.", "bad-name"
            )
        try:
            with location.reading() as file:
                text = sql_text(file.read(), location.label)
        except UnreadableInput as error:
            raise UnreadableInput(f"{error} A view is an SQL file, such as big_orders.sql.") from None
        if not NAME.fullmatch(name := location.path.stem):
            raise UsageError(
                f"{location}: a view is named after its file, so use letters, digits, '_' and '-' there.", "bad-name"
            )
        return cls.parse(name, text, location.label)

    @classmethod
    def parse(cls, name: str, text: str, label: str) -> Self:
        tokens = tokenize(text, label)
        requires: dict[str, list[str]] = {}
        ensures, policies, line = [], set(), 1
        for token in tokens:
            if token.kind == "comment" and (directive := _directive(token.text, f"{label}, line {line}")):
                value = directive["value"].strip()
                if directive["table"]:
                    requires.setdefault(directive["table"], []).append(value)
                elif directive["word"] == "ensures":
                    ensures.append(value)
                else:
                    policies.add(value)
            line += token.text.count("\n")
        if len(policies) > 1 or policies - set(get_args(Policy)):
            raise UsageError(f"{label}: give on_violation once, as error, quarantine or hold.", "bad-header")
        rules = {table: parse_rules(texts) for table, texts in requires.items()}
        view = cls(
            name,
            label,
            _one_query(tokens, label),
            rules,
            parse_rules(ensures),
            cast(Policy | None, next(iter(policies), None)),
        )
        for part in (view.tokens, *(tokenize(rule.sql, label) for rule in view.rules if isinstance(rule, Condition))):
            _require_repeatable(part, label)
        return view

    @property
    def rules(self) -> list[Rule]:
        return [*(rule for rules in self.requires.values() for rule in rules), *self.ensures]

    def requires_of(self, table: str) -> list[Rule]:
        return [rule for name, rules in self.requires.items() if name.lower() == table.lower() for rule in rules]

    @property
    def plan(self) -> str:
        """A hash of what decides the rows: not of layout, of other comments, or of anything the engine prints."""

        def rule_words(rules: list[Rule]) -> list[list[str]]:
            return [_words(tokenize(str(rule), self.label)) for rule in rules]

        requires = {table: rule_words(rules) for table, rules in self.requires.items()}
        parts = ["sverify-cli view 1", _words(self.tokens), requires, rule_words(self.ensures), self.on_violation]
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
        return len(plans) == 1 and ViewFile.parse("", sql_text(plans[0], ""), "").plan == recorded
    return False


def _words(tokens: list[Token]) -> list[str]:
    tokens = significant(tokens)
    words = ["", *(token.keyword for token in tokens), ""]
    # After AS a word may name an output column, whose case counts.
    return [
        word if (word in _KEYWORDS and before != "AS") or (word in _COMMON_CALLS and after == "(") else token.text
        for token, before, word, after in zip(tokens, words, words[1:], words[2:], strict=False)
    ]


def _directive(comment: str, place: str) -> re.Match[str] | None:
    if directive := _DIRECTIVE.fullmatch(comment):
        return directive
    for line in comment.splitlines():
        # A misspelt rule would otherwise be a comment, and the view would quietly go without it.
        opening = re.match(r"[-/*\s]*(on[ _-]?\w+|\w+)(.*)", line.lower())
        if not opening or _PROSE.fullmatch(opening[2]):
            continue
        if get_close_matches(opening[1], ["requires", "ensures", "on_violation"], cutoff=0.81):
            raise UsageError(f"{place}: {line.strip()!r} is nearly a header line. Write {_HEADER_FORMS}.", "bad-header")
    return None


def _one_query(tokens: list[Token], label: str) -> list[Token]:
    end = len(tokens)
    while end and (tokens[end - 1].is_layout or tokens[end - 1].keyword == ";"):
        end -= 1
    words = [token.keyword for token in significant(tokens[:end])]
    if not words or words[0] not in ("SELECT", "WITH", "VALUES", "(") or ";" in words:
        raise UsageError(f"{label}: a view is exactly one SELECT query.", "bad-sql")
    return tokens[:end]


def _require_repeatable(tokens: list[Token], label: str) -> None:
    if token := first_call(tokens, VOLATILE_CALLS, VOLATILE_WORDS):
        raise UsageError(
            f"{label}: {token.text} changes from run to run, so the input versions would not determine the rows. "
            "Keep the value in a source, and join that.",
            "volatile-query",
        )

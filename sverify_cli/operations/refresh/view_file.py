"""A view's SQL file: where it is found, its header of rules, and the plan that identifies its rules and query."""

import hashlib
import io
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Self, cast, get_args

from sverify_cli.contracts.lineage import plan_of
from sverify_cli.errors import SverifyError, UnreadableInput, UsageError, suggestion
from sverify_cli.locations.locate import locate
from sverify_cli.locations.location import TreeLocation
from sverify_cli.rules.model import Rule, parse_promises, parse_rules
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import ENGINE
from sverify_cli.store.journal import ViewText, text_of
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
_HEADER_WORDS = ("requires", "ensures", "on_violation")
_HEADER_FORMS = "Write `-- requires TABLE: RULE`, `-- ensures: RULE` or `-- on_violation: error|quarantine|hold`."

# Stored plans are hashed from these tokens, so they never change. The case of the words below is layout.
_TOKEN = re.compile(
    r"""\s+ | --[^\r\n]* | /\*
      | [eE]'(?:[^'\\]|\\.|'')*+' | (?:[xXnNbB]|[uU]&)?'(?:[^']|'')*+' | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$
      | "(?:[^"]|"")*+"
      | 0x[0-9a-fA-F]+ | (?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?
      | [^\W\d][\w$]* | [^'"]""",
    re.VERBOSE | re.DOTALL,
)
_COMMON_CALLS = {"AVG", "CAST", "COALESCE", "COUNT", "MAX", "MIN", "SUM"}
_KEYWORD = re.compile(
    """ALL|AND|AS|ASC|BETWEEN|BY|CASE|CROSS|DESC|DISTINCT|ELSE|END|EXCEPT|EXISTS|FALSE|FROM|FULL|GROUP|HAVING|IN|INNER
    |INTERSECT|IS|JOIN|LEFT|LIKE|LIMIT|NOT|NULL|OFFSET|ON|OR|ORDER|OUTER|OVER|PARTITION|RIGHT|SELECT|THEN|TRUE|UNION
    |USING|VALUES|WHEN|WHERE|WITH""",
    re.VERBOSE,
)
_COMMENT_MARKS = ("--", "/*")


class ViewFile:
    def __init__(self, name: str, text: str, label: str, path: Path | None = None) -> None:
        """`text` is the whole file. There is a `path` only if that is a local one."""
        self.name, self.text, self.label, self.path = name, text, label, path
        tokens = list(_tokens(text, label))
        requires: dict[str, list[str]] = defaultdict(list)
        values: dict[str, list[str]] = defaultdict(list)
        for comment in (token for token in tokens if token.startswith(_COMMENT_MARKS)):
            if line := _DIRECTIVE.fullmatch(comment):
                (requires[line["table"]] if line["table"] else values[line["word"]]).append(line["value"].strip())
            else:
                _require_no_near_miss(comment, label)
        policies = set(values["on_violation"])
        if len(policies) > 1 or policies - set(get_args(Policy)):
            hint = "Give it once, as error, quarantine or hold."
            raise UsageError(f"{label}: its on_violation is not one known policy.", "bad-header", hint=hint)
        self.on_violation = cast(Policy | None, next(iter(policies), None))
        self.requires = {table: parse_rules(texts) for table, texts in requires.items()}
        self.ensures = parse_promises(values["ensures"])
        engines = {line[1].lower() for line in map(_ENGINE_LINE.fullmatch, tokens) if line}
        self.other_engine = min(engines - {ENGINE}, default=None)
        """What an `-- engine:` line names, unless that is DuckDB."""
        while tokens and (_is_layout(tokens[-1]) or tokens[-1] == ";"):
            tokens.pop()
        self.sql = "".join(tokens)

    @classmethod
    def load(cls, given: FilePath) -> Self:
        location = locate(given)
        name = PurePath(location.path or location.label).stem if isinstance(location, TreeLocation) else ""
        if not NAME.fullmatch(name):
            hint = "Give a file such as NAME.sql, where NAME has only letters, digits, '_' and '-'."
            raise UsageError(f"{location}: a view is named after its file.", "bad-name", hint=hint)
        text = sql_text(location.read(), location.label)
        # Only here: SQL that is stored already must stay readable, or its file could not be found to be mended.
        for above, line in pairwise(map(str.strip, text.split("\n"))):
            if _DIRECTIVE.fullmatch(above):
                _require_unwrapped(above, line, location.label)
        return cls(name, text, location.label, location.path)

    @property
    def rules(self) -> list[Rule]:
        return [*(rule for rules in self.requires.values() for rule in rules), *self.ensures]

    @property
    def is_gone(self) -> bool:
        return self.path is not None and not self.path.is_file()

    def requires_of(self, table: str) -> list[Rule]:
        return [rule for name, rules in self.requires.items() if name.lower() == table.lower() for rule in rules]

    @property
    def _words(self) -> list[str]:
        """The query without its layout and comments."""
        return _hashed_words(self.sql, self.label)

    @property
    def plan(self) -> str:
        """A hash of what decides the rows: not of layout, of other comments, or of anything the engine prints."""
        return self._plan_on(ENGINE)

    def _plan_on(self, engine: str | None) -> str:
        """The engine is hashed too, so that no view is ever updated in place with rows of another dialect."""

        def rule_words(rules: list[Rule]) -> list[list[str]]:
            return [_hashed_words(str(rule), self.label) for rule in rules]

        requires = {table: rule_words(rules) for table, rules in self.requires.items()}
        parts = ["sverify-cli view 1", self._words, requires, rule_words(self.ensures), self.on_violation]
        if engine:
            parts.append(engine)
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def is_of_old_engine(self, project: ProjectDirectory) -> bool:
        """Whether another engine made the stored rows, from this very query."""
        head = project.log(self.name).head() if self.name in project.names() else None
        if head is None or head.contract is None or head.engine == ENGINE:
            return False
        stored = stored_view(project, self.name)
        return head.contract["plan"] == self._plan_on(None) or (stored is not None and stored._words == self._words)

    def text_to_store(self, project: ProjectDirectory) -> ViewText:
        return ViewText(self.text, os.path.relpath(self.path.absolute(), project.root) if self.path else "")


def sql_text(content: bytes, label: str) -> str:
    """With the line ends that every plan was hashed with."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeError:
        raise UnreadableInput(f"cannot read {label}: it is not UTF-8.") from None


def is_plan(recorded: str, files: Sequence[FilePath]) -> bool:
    """A recorded contract's plan is a hash of bytes, and a view's is one of meaning."""
    plans = [locate(file).read() for file in files]
    if plan_of(plans) == recorded:
        return True
    with suppress(UsageError):
        label = ", ".join(locate(file).label for file in files)
        return len(plans) == 1 and ViewFile("", sql_text(plans[0], label), label).plan == recorded
    return False


def _require_no_near_miss(comment: str, label: str) -> None:
    """A misspelt rule would otherwise be a comment, and the view would quietly go without it."""
    for line in comment.splitlines():
        opening = re.match(r"[-/*\s]*(on[ _-]?\w+|\w+)(.*)", line.lower())
        if opening and not _PROSE.fullmatch(opening[2]) and get_close_matches(opening[1], _HEADER_WORDS, cutoff=0.81):
            raise UsageError(f"{label}: {line.strip()!r} is nearly a header line.", "bad-header", hint=_HEADER_FORMS)


def _require_unwrapped(rule: str, comment: str, label: str) -> None:
    """The rest of a rule on the next line would be a comment, and the view would quietly go without it."""
    if _DIRECTIVE.fullmatch(comment) or not comment.startswith("--"):
        return
    own, text = (line.removeprefix("--").expandtabs() for line in (rule, comment))
    is_indented = text.strip() and len(text) - len(text.lstrip()) > max(len(own) - len(own.lstrip()), 1)
    if is_indented or _CONTINUATION.match(text):
        raise UsageError(
            f"{label}: {comment.strip()!r} seems to continue the line above, but would count only as a comment.",
            "bad-header",
            hint="Write the rule on one line. If this is a comment, put an empty line before it.",
        )


def _tokens(sql: str, label: str) -> Iterator[str]:
    start = 0
    while start < len(sql):
        match = _TOKEN.match(sql, start)
        end = _comment_end(sql, start) if match and match[0] == "/*" else match and match.end()
        if not end:
            raise UsageError(f"{label}: the quote or comment {sql[start : start + 30]!r} is never closed.", "bad-sql")
        yield sql[start:end]
        start = end


def _comment_end(sql: str, start: int) -> int | None:
    depth = 0
    for mark in re.finditer(r"/\*|\*/", sql[start:]):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return start + mark.end()
    return None


def _is_layout(token: str) -> bool:
    return token.isspace() or token.startswith(_COMMENT_MARKS)


def _hashed_words(sql: str, label: str) -> list[str]:
    tokens = [token for token in _tokens(sql, label) if not _is_layout(token)]
    words = ["", *map(str.upper, tokens), ""]
    # After AS a word may name an output column, whose case counts.
    return [
        word if (_KEYWORD.fullmatch(word) and before != "AS") or (word in _COMMON_CALLS and after == "(") else token
        for token, before, word, after in zip(tokens, words, words[1:], words[2:], strict=False)
    ]


def is_view(project: ProjectDirectory, name: str) -> bool:
    """One that is refreshed."""
    head = project.log(name).head() if name in project.names() else None
    return head is not None and head.kind == "view" and not head.is_of_renamed_view(name)


def stored_view(project: ProjectDirectory, name: str) -> ViewFile | None:
    """As its last refresh was given it. None if no SQL was stored."""
    if (text := text_of(project, name, project.log(name).head())) is None:
        return None
    return ViewFile(name, text.sql, f"the stored SQL of {name}", project.root / text.path if text.path else None)


def current_view(project: ProjectDirectory, name: str) -> ViewFile:
    """From its file while that is there, and otherwise from the copy that was stored with it."""
    if (stored := stored_view(project, name)) is None:
        raise UsageError(
            f"{name} could not be refreshed, because an earlier release stored no SQL with its views.",
            "needs-its-file",
            hint=f"Give the file once, as in `sverify-cli refresh {name}.sql`.",
        )
    return stored if stored.path is None or stored.is_gone else ViewFile.load(os.path.relpath(stored.path))


def is_edited(project: ProjectDirectory, name: str) -> bool:
    """Whether its file now means something other than its stored SQL."""
    try:
        stored = stored_view(project, name)
        return stored is not None and stored.plan != current_view(project, name).plan
    except SverifyError:
        return True


def named_views(project: ProjectDirectory, given: Sequence[FilePath]) -> dict[str, ViewFile]:
    """Each word is a view's name, an SQL file, or a directory of such files."""
    views: list[ViewFile] = []
    for word in (os.fspath(each) for each in given):
        if is_view(project, word) and not Path(word).is_file():
            views.append(current_view(project, word))
        elif Path(word).is_dir():
            views += map(ViewFile.load, _sql_files(Path(word)))
        elif Path(word).is_file() or not NAME.fullmatch(word):
            views.append(ViewFile.load(word))
        else:
            near = suggestion(word, (name for name in project.names() if is_view(project, name)))
            hint = near.lstrip() or "A new view comes from an SQL file, and a source gets its rows from `replace`."
            raise UnreadableInput(f"there is no file {word!r}, and no view of that name to refresh.", hint=hint)
    files = {view.path.resolve() if view.path else view.label for view in views}
    if len({view.name.lower() for view in views}) < len(files):
        raise UsageError("two of these files would make views of one name.", "bad-name", hint="Rename one.")
    return {view.name: view for view in views}


def _sql_files(directory: Path) -> list[Path]:
    found = (path for path in sorted(directory.rglob("*.sql")) if path.is_file())
    files = [path for path in found if not any(part.startswith(".") for part in path.relative_to(directory).parts)]
    if not files:
        raise UnreadableInput(f"{directory} has no .sql file.", hint="Name a view's file, or a directory of them.")
    return files

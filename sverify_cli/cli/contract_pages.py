"""Contracts, and what was found out about them, as pages for people and as JSON for scripts."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from sverify_cli.cli.text import Line, Span, aligned, lines_of

if TYPE_CHECKING:
    from sverify_cli.contracts.diff import ContractDiff
    from sverify_cli.contracts.found import Found
    from sverify_cli.contracts.odcs.contract import OdcsContract
    from sverify_cli.contracts.record import Contract
    from sverify_cli.contracts.report import Validation
    from sverify_cli.operations.contracts import ContractStatus
    from sverify_cli.rows.bag import Bag
    from sverify_cli.rules.outcome import Outcome


def _section(title: str, rows: Sequence[Line]) -> list[Line]:
    return [[], [(title, "bold")], *(["  ", *row] for row in aligned(rows))]


def contract_page(found: Found) -> list[Line]:
    contract = found.contract
    page: list[Line] = [[("Contract of ", "bold"), (contract.view, "bold cyan")], [(f"found in {found.where}", "dim")]]
    if found.stale:
        page.append([(f"STALE: {found.stale}", "bold red")])
    elif found.kind in ("delta", "iceberg"):
        page.append([("no later commit changed the rows", "green")])

    sources: list[Line] = [
        [
            (f"{name}@v{version}", "cyan"),
            (f"digest {contract.digests[name]}" if name in contract.digests else "", "dim"),
        ]
        for name, version in contract.sources.items()
    ]
    promises: list[Line] = [[("not null", "green"), ", ".join(contract.not_null)]] if contract.not_null else []
    promises += [[("unique", "green"), f"({', '.join(columns)})"] for columns in contract.unique]
    promises += [[("check", "green"), sql] for sql in contract.checks.values()]
    writer = [contract.sverify and f"sverify {contract.sverify}", contract.engine, contract.engine_version]
    details = {"plan": contract.plan, "epoch": str(contract.epoch), "format": str(contract.format)}
    details |= {"written by": " ".join(filter(None, writer)), "semantics": contract.semantics or ""}
    return [
        *page,
        *_section("Made from", sources or [["no sources"]]),
        *_section("Promises", promises or [["none"]]),
        *_section("Record", [[(key, "dim"), (value, "dim")] for key, value in details.items() if value]),
    ]


def odcs_page(found: Found, contract: OdcsContract) -> list[Line]:
    document = contract.document
    title = document.get("name") or document["id"]
    page: list[Line] = [[("Contract ", "bold"), (title, "bold cyan")], [(f"found in {found.where}", "dim")]]
    for name in (each["name"] for each in contract.objects):
        said: dict[str, list[str]] = {}
        for rule in contract.choose(name).rules:
            said.setdefault(rule.subject, []).extend([] if rule.keyword == "present" else [rule.statement])
        lines: list[Line] = [[(column, "green"), "; ".join(rules)] for column, rules in said.items() if column]
        lines += [[("(table)", "dim"), rule] for rule in said.get("", ())]
        page += _section(f"Object {name}", lines or [["no rules"]])
    details = {key: document.get(key) for key in ("id", "version", "status", "apiVersion")}
    return [*page, *_section("Record", [[(key, "dim"), (value, "dim")] for key, value in details.items() if value])]


def _versions(contract: Contract) -> str:
    return ", ".join(f"{name}@v{version}" for name, version in contract.sources.items())


def one_line(contract: Contract) -> str:
    promises = len(contract.not_null) + len(contract.unique) + len(contract.checks)
    return f"{contract.view} from {_versions(contract)}; {promises} promise(s)"


def history_page(records: Sequence[tuple[int | None, Contract]]) -> list[Line]:
    header = [(title, "bold") for title in ("commit", "plan", "contract")]
    lines = [
        [(str(commit), "cyan"), (contract.plan[:12], "dim"), (one_line(contract), "")] for commit, contract in records
    ]
    return aligned([header, *lines])


def _verdict(is_good: bool, good: str, bad: str) -> Span:
    return (good, "bold green") if is_good else (bad, "bold red")


def validation_page(result: Validation) -> Iterator[Line]:
    if result.rows is not None:
        checked = f"checked {len(result.outcomes)} rule(s) on {len(result.rows):,} row(s)"
        checked += f"; {len(result.not_checked)} not checked" if result.not_checked else ""
    else:
        flags = "--data" if result.is_odcs else "--rows or --data"
        unchecked = f" ({flags} checks its {result.promises} rule(s))" if result.promises else ""
        checked = f"checked 0 rule(s) on 0 row(s){unchecked}"
    yield [f"{result.location}: ", _verdict(result.valid, "valid", result.verdict), f"; {checked}"]
    if result.stale:
        yield ["  ", ("stale: ", "red"), result.stale]
    for fault in result.faults:
        yield ["  ", (fault.path, "red"), f": {fault.message}"]
    for warning in result.warnings:
        yield ["  ", ("warning: ", "yellow"), str(warning)]
    for outcome in result.broken:
        first, *rest = lines_of(result.explain(outcome))
        yield ["  ", ("warning: " if result.is_warning(outcome) else "", "yellow"), *first]
        yield from (["  ", *line] for line in rest)
    for rule, reason in result.not_checked:
        yield ["  ", ("not checked: ", "yellow"), f"{rule}: {reason}."]
    for rule in result.listed:
        yield ["  ", ("listed only: ", "dim"), rule]


def status_page(result: ContractStatus) -> list[Line]:
    rows: list[Line] = [
        [
            f"{source.name}@v{source.recorded_version}",
            _verdict(source.status == "current", "current", source.status),
            source.detail,
        ]
        for source in result.sources
    ]
    if result.plan_changed is not None:
        rows.append(["plan", _verdict(not result.plan_changed, "same", "changed")])
    if result.stale:
        rows.append(["record", ("stale", "bold red"), result.stale])
    title: Line = [f"{result.view}: ", _verdict(result.current, "current", "out of date")]
    return [title, *(["  ", *row] for row in aligned(rows))]


def diff_page(result: ContractDiff) -> list[Line]:
    rows: list[Line] = [[("- dropped", "red"), str(rule)] for rule in result.dropped]
    rows += [[("+ added", "green"), str(rule)] for rule in result.added]
    rows += [
        [("~ changed", "yellow"), f"{key}: {_brief(old)} → {_brief(new)}"] for key, (old, new) in result.moved.items()
    ]
    return [
        *aligned(rows),
        [_verdict(not result.weakened, "no promise was lost", f"weakened: {len(result.dropped)} promise(s) lost")],
    ]


def _brief(value: object) -> str:
    text = "none" if value is None else str(value)
    return text if len(text) < 32 else f"{text[:12]}…"


def validation_facts(result: Validation) -> dict[str, Any]:
    rows = result.rows
    return {
        "location": result.location,
        "valid": result.valid,
        "stale": bool(result.stale),
        "faults": [fault._asdict() for fault in result.faults],
        "warnings": [warning._asdict() for warning in result.warnings],
        "rules_checked": len(result.outcomes),
        "rows_checked": 0 if rows is None else len(rows),
        "rules": [] if rows is None else [_outcome_facts(outcome, result, rows) for outcome in result.outcomes],
        "not_checked": [each._asdict() for each in result.not_checked],
        "listed": result.listed,
        "error": result.error and {"code": result.error.code, "message": str(result.error)},
    }


def _outcome_facts(outcome: Outcome[Any], result: Validation, rows: Bag) -> dict[str, Any]:
    from sverify_cli.values.render import as_json, for_people

    examples = [
        dict(zip(rows.schema.names, map(_json_value, values), strict=True))
        for batch in outcome.examples(rows).batches()
        for values in zip(*(for_people(column, as_json) for column in batch.columns), strict=True)
    ]
    facts = {"rule": str(outcome.rule), "holds": not outcome.is_broken, "offending_rows": outcome.offending_rows}
    facts |= {"missing_column": outcome.missing_column, "examples": examples}
    if result.is_odcs:
        is_json = outcome.measured is None or math.isfinite(outcome.measured)
        facts["measured"] = outcome.measured if is_json else str(outcome.measured)
        facts["is_warning"] = result.is_warning(outcome)
    return facts


def _json_value(text: str) -> Any:
    """A decimal that a float would round is given as a string."""
    try:
        return json.loads(
            text,
            parse_float=lambda digits: float(digits) if len(digits) < 17 or repr(float(digits)) == digits else digits,
        )
    except ValueError:
        return text


def status_facts(result: ContractStatus) -> dict[str, Any]:
    return {
        "view": result.view,
        "current": result.current,
        "plan_changed": result.plan_changed,
        "stale": bool(result.stale),
        "sources": list(map(asdict, result.sources)),
    }


def diff_facts(result: ContractDiff) -> dict[str, Any]:
    return {
        "weakened": result.weakened,
        "dropped": list(map(str, result.dropped)),
        "added": list(map(str, result.added)),
        "changed": {key: {"old": before, "new": after} for key, (before, after) in result.moved.items()},
    }

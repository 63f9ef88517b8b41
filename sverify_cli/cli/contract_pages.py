"""Contracts, and what was found out about them, as people see them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from sverify_cli.cli.text import Line, Span, aligned, lines_of

if TYPE_CHECKING:
    from sverify_cli.contracts.diff import ContractDiff
    from sverify_cli.contracts.found import Found
    from sverify_cli.contracts.odcs.contract import OdcsContract
    from sverify_cli.contracts.record import Contract
    from sverify_cli.contracts.validation import Validation
    from sverify_cli.operations.freshness import ContractStatus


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
        yield ["  ", ("warning: " * result.is_warning(outcome), "yellow"), *first]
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

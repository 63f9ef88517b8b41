"""What was found out about contracts, as the JSON that scripts read."""

from __future__ import annotations

import json
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sverify_cli.contracts.diff import ContractDiff
    from sverify_cli.contracts.validation import Validation
    from sverify_cli.operations.freshness import ContractStatus
    from sverify_cli.rows.bag import Bag
    from sverify_cli.rules.outcome import Outcome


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


def _outcome_facts(outcome: Outcome, result: Validation, rows: Bag) -> dict[str, Any]:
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

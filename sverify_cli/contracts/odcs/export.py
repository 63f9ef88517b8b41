"""Writing a table's columns, key and rules as an ODCS contract."""

import io
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from sverify_cli.contracts.odcs.contract import OWN_ENGINE, OdcsContract
from sverify_cli.contracts.odcs.document import Element
from sverify_cli.contracts.odcs.subjects import logical_type
from sverify_cli.rows.types import find_column
from sverify_cli.rules.dialects import Unexportable
from sverify_cli.rules.export import export as export_condition
from sverify_cli.rules.model import Condition, NotNull, References, Rule, Unique
from sverify_cli.words import quoted

_NAME_IN_REFERENCE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# What a reader of YAML 1.1 takes for text as well.
_PLAIN = re.compile(r"(?!(?:y|n|yes|no|on|off)\Z)[a-z_].*", re.IGNORECASE)


def export(name: str, schema: pa.Schema | None, rules: Sequence[Rule]) -> OdcsContract:
    """The first `unique` whose columns are all `not_null` becomes the primary key."""
    table = _Table(schema := schema or pa.schema([]))
    required = [table.column(rule.column) for rule in rules if isinstance(rule, NotNull)]
    for column in required:
        column["required"] = True
    for rule in dict.fromkeys(rules):
        if isinstance(rule, Unique):
            table.add_unique([table.column(each) for each in dict.fromkeys(rule.columns)])
        elif isinstance(rule, References):
            table.add_reference(rule)
        elif isinstance(rule, Condition):
            table.quality.append(_condition(rule.sql, schema))
    described = {"name": name, "logicalType": "object", "properties": list(table.columns.values())}
    document = {"apiVersion": "v3.1.0", "kind": "DataContract", "id": name, "name": name, "version": "1.0.0"}
    objects = [described | ({"quality": table.quality} if table.quality else {})]
    return OdcsContract.parse(_as_yaml(document | {"status": "active", "schema": objects}))


class _Table:
    def __init__(self, schema: pa.Schema) -> None:
        self.columns = {column.name: {"name": column.name} | _typed(column.type) for column in schema}
        self.quality: list[Element] = []

    def column(self, name: str) -> Element:
        return self.columns.setdefault(find_column(name, list(self.columns)) or name, {"name": name})

    def add_unique(self, columns: Sequence[Element]) -> None:
        is_required = all(column.get("required") for column in columns)
        if columns and is_required and not any(column.get("primaryKey") for column in self.columns.values()):
            for position, column in enumerate(columns, 1):
                column |= {"primaryKey": True, "primaryKeyPosition": position}
        elif len(columns) == 1:
            columns[0]["unique"] = True
            if not is_required:  # To our `unique`, a second NULL is a repeat.
                columns[0]["quality"] = [{"type": "library", "metric": "nullValues", "mustBeLessOrEqualTo": 1}]
        elif columns:
            arguments = {"properties": [column["name"] for column in columns]}
            self.quality.append({"type": "library", "metric": "duplicateValues", "arguments": arguments, "mustBe": 0})
        else:
            self.quality.append({"type": "library", "metric": "rowCount", "mustBeLessOrEqualTo": 1})

    def add_reference(self, rule: References) -> None:
        column = self.column(rule.column)
        if all(map(_NAME_IN_REFERENCE.fullmatch, (rule.table, rule.target))):
            column.setdefault("relationships", []).append({"type": "foreignKey", "to": f"{rule.table}.{rule.target}"})
            return
        # Version 3.1 has no way to refer to a name with, say, a space or a hyphen in it.
        value, known = f"own.{quoted(column['name'])}", f"other.{quoted(rule.target)}"
        matching = f"SELECT 1 FROM {quoted(rule.table)} AS other WHERE {known} = {value}"
        self.quality.append(_none_where(f"{value} IS NOT NULL AND NOT EXISTS ({matching})", str(rule), " AS own"))


def _typed(kind: pa.DataType) -> Element:
    logical = logical_type(kind)
    if pa.types.is_struct(kind):
        return {"logicalType": logical, "properties": [{"name": each.name} | _typed(each.type) for each in kind]}
    if pa.types.is_list(kind):
        return {"logicalType": logical} | ({"items": items} if (items := _typed(kind.value_type)) else {})
    if pa.types.is_map(kind):
        return {"logicalType": "object"}  # `map` came with version 3.2, which fewer tools read.
    return {"logicalType": logical} if logical else {}


def _condition(sql: str, schema: pa.Schema) -> Element:
    try:
        return _none_where(f"{export_condition(sql, 'odcs', schema)} IS NOT TRUE", sql)
    except Unexportable:
        return {"type": "custom", "engine": OWN_ENGINE, "implementation": sql}


def _none_where(condition: str, description: str, alias: str = "") -> Element:
    query = f"SELECT count(*) FROM {{object}}{alias} WHERE {condition}"
    return {"type": "sql", "description": description, "query": query, "mustBe": 0}


class _Representer(SafeRepresenter):
    def text(self, text: str) -> Any:
        style = '"' if not text.isprintable() else None if _PLAIN.fullmatch(text) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Representer.add_representer(str, _Representer.text)


def _as_yaml(document: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, False, 1 << 20
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, text)
    return text.getvalue()

"""The Arrow schema that a log entry holds as text."""

import base64

import pyarrow as pa

from sverify_cli.rows.types import plain_schema
from sverify_cli.store.entry import Contents


def parse_layout(stored: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))


def layout_of(contents: Contents) -> pa.Schema:
    return parse_layout(contents.arrow_schema)


def schema_of(contents: Contents) -> pa.Schema:
    return plain_schema(layout_of(contents))


def stored_layout(layout: pa.Schema) -> str:
    return base64.b64encode(layout.serialize()).decode()

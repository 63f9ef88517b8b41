"""Column types: the plain type behind each Arrow layout, its permanent name, and exact casts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from sverify_cli.errors import NotFound, UnreadableInput, listed, suggestion
from sverify_cli.words import as_list, quoted, split_names, unquoted_name

MAX_NESTING = 32

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)

# These names enter the digest, so they are spelled here and not taken from pyarrow.
SIMPLE_TYPES: dict[str, pa.DataType] = {
    "null": pa.null(),
    "bool": pa.bool_(),
    **{f"{sign}int{bits}": getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": getattr(pa, f"float{bits}")() for bits in (16, 32, 64)},
    "string": pa.string(),
    "binary": pa.binary(),
    "date32": pa.date32(),
    "date64": pa.date64(),
    **{f"time32[{unit}]": pa.time32(unit) for unit in ("s", "ms")},
    **{f"time64[{unit}]": pa.time64(unit) for unit in ("us", "ns")},
    **{f"duration[{unit}]": pa.duration(unit) for unit in ("s", "ms", "us", "ns")},
}
_SIMPLE_NAMES = {kind: name for name, kind in SIMPLE_TYPES.items()}


def is_list(kind: pa.DataType) -> bool:
    """True for every layout of a list, and false for a map."""
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def plain_type(kind: pa.DataType, depth: int = 0) -> pa.DataType:
    """The type without its layout: no dictionary, large, view, fixed-size or extension variant, at any depth."""
    if depth > MAX_NESTING:
        raise UnreadableInput(f"its values nest more than {MAX_NESTING} levels deep")
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type, depth)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return plain_type(kind.value_type, depth)
    if pa.types.is_map(kind):
        return pa.map_(plain_type(kind.key_type, depth + 1), plain_type(kind.item_type, depth + 1))
    if is_list(kind):
        return pa.list_(plain_type(kind.value_type, depth + 1))
    if pa.types.is_struct(kind) and kind.num_fields:
        return pa.struct([(field.name, plain_type(field.type, depth + 1)) for field in kind])
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    if (
        kind in _SIMPLE_NAMES
        or pa.types.is_timestamp(kind)
        or (pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision)
    ):
        return kind
    raise UnreadableInput(f"Parquet cannot hold the type {kind}")


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """The schema that rows are handled in. Refuses one that a table cannot have."""
    require_distinct_names(schema.names)
    fields = []
    for field in schema:
        try:
            fields.append((field.name, plain_type(field.type)))
        except UnreadableInput as error:
            raise UnreadableInput(
                f"column {field.name!r}: {error}.", hint="Convert or drop the column first."
            ) from None
    return pa.schema(fields)


def type_name(kind: pa.DataType) -> str:
    """The name of a plain type, as people see it and as the digest takes it."""
    if pa.types.is_map(kind):
        return f"map<{type_name(kind.key_type)},{type_name(kind.item_type)}>"
    if pa.types.is_list(kind):
        return f"list<{type_name(kind.value_type)}>"
    if pa.types.is_struct(kind):
        return f"struct<{','.join(f'{quoted(field.name)}:{type_name(field.type)}' for field in kind)}>"
    if pa.types.is_timestamp(kind):
        return f"timestamp[{kind.unit}, tz={kind.tz}]" if kind.tz else f"timestamp[{kind.unit}]"
    if pa.types.is_decimal(kind):
        width = "" if kind.bit_width == 128 else kind.bit_width
        return f"decimal{width}({kind.precision},{kind.scale})"
    return _SIMPLE_NAMES[kind]


def named_types(schema: pa.Schema) -> dict[str, str]:
    return {field.name: type_name(field.type) for field in schema}


def require_distinct_names(names: Sequence[str], where: str = "the table") -> None:
    if not names:
        raise UnreadableInput(f"{where} has no columns; a table needs at least one.")
    if "" in names:
        raise UnreadableInput(f"{where}: column {names.index('') + 1} has no name.", hint="Name it or remove it.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UnreadableInput(
            f"{where}: the column name {listed(repeated)} is repeated.", hint="Give each its own name."
        )


def find_column(typed: str, names: Sequence[str]) -> str | None:
    """The column with this exact name, else the only one that differs from it in case or surrounding spaces."""
    if typed in names:
        return typed
    alike = [name for name in names if name.strip().casefold() == typed.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def require_columns(typed: str | Iterable[str], names: Sequence[str], option: str) -> list[str]:
    """The columns that an option names. An item is one name, or several as in `a,"b,c"`."""
    found = []
    for item in as_list(typed):
        for part in [item] if item in names else split_names(item):
            column = find_column(part, names) or find_column(part := unquoted_name(part), names)
            if column is None:
                raise no_column(part, names, option)
            found.append(column)
    return list(dict.fromkeys(found))


def no_column(typed: str, names: Sequence[str], option: str) -> NotFound:
    hint = f"{suggestion(typed, names)} The columns are {listed(names)}.".lstrip()
    return NotFound(f"{option}: no column {typed!r}.", "no-column", hint=hint)


class ConversionError(Exception):
    """Some value cannot be had exactly in the type or layout that was asked for.

    Any other exception from a conversion is a bug, and must not pass for this one.
    """


@contextmanager
def converting() -> Iterator[None]:
    """Around a call in which Arrow parses or casts values, and rejects those that do not fit."""
    try:
        yield
    except pa.ArrowInvalid as error:
        raise ConversionError(str(error)) from None


def checked_cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    with converting():
        return array.cast(kind)


def entry_type(kind: pa.DataType) -> pa.DataType:
    """What a list or a map is a sequence of."""
    return pa.struct([kind.key_field, kind.item_field]) if pa.types.is_map(kind) else kind.value_type


def is_nested(kind: pa.DataType) -> bool:
    return bool(is_list(kind) or pa.types.is_map(kind) or pa.types.is_struct(kind))


def with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """A plain type of the same shape, with each type inside it changed."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, with_leaves(field.type, change)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(with_leaves(kind.key_type, change), with_leaves(kind.item_type, change))
    return pa.list_(with_leaves(kind.value_type, change)) if pa.types.is_list(kind) else change(kind)


def leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    if not is_nested(kind):
        return [kind]
    return [leaf for index in range(kind.num_fields) for leaf in leaf_types(kind.field(index).type)]

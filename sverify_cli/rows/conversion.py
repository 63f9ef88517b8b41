"""How a value says that it does not fit a type. Any other exception is a bug, and must not pass for this one."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa


class ConversionError(Exception):
    """Some value cannot be had exactly in the type or layout that was asked for."""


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

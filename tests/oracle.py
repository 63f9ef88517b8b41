"""The recipe in docs/storage.md in plain Python, and bags as Counters. It shares no code with the package."""

import hashlib
import math
import struct
from collections import Counter

import pyarrow as pa

NAN = {16: 0x7E00, 32: 0x7FC00000, 64: 0x7FF8000000000000}
FLOAT_CODE = {16: "<e", 32: "<f", 64: "<d"}


def encode_row(scalars):
    parts = [head_and_tail(scalar) for scalar in scalars]
    return b"".join(head for head, _ in parts) + b"".join(tail for _, tail in parts)


def head_and_tail(scalar):
    kind, present = scalar.type, bytes([scalar.is_valid])
    if pa.types.is_null(kind):
        return present, b""
    if pa.types.is_nested(kind) or kind in (pa.string(), pa.binary()):
        tail = variable_part(scalar) if scalar.is_valid else b""
        return present + struct.pack("<I", len(tail)), tail
    width = max(kind.bit_width // 8, 1)
    return present + (fixed_part(scalar, width) if scalar.is_valid else bytes(width)), b""


def variable_part(scalar):
    if pa.types.is_struct(scalar.type):
        return encode_row([scalar[number] for number in range(len(scalar))])
    if pa.types.is_map(scalar.type):
        return b"".join(sorted(encode_row([entry[0], entry[1]]) for entry in scalar.values))
    if pa.types.is_list(scalar.type):
        return b"".join(encode_row([item]) for item in scalar.values)
    return scalar.as_buffer().to_pybytes()


def fixed_part(scalar, width):
    kind = scalar.type
    if pa.types.is_floating(kind):
        value = float(scalar.as_py())
        if math.isnan(value):
            return NAN[kind.bit_width].to_bytes(width, "little")
        return struct.pack(FLOAT_CODE[kind.bit_width], value + 0.0)
    if pa.types.is_decimal(kind):
        numerator, denominator = scalar.as_py().as_integer_ratio()
        whole = numerator * 10**kind.scale // denominator
    else:
        whole = scalar.value if pa.types.is_temporal(kind) else int(scalar.as_py())
    return (whole % 256**width).to_bytes(width, "little")


def type_name(kind):
    if pa.types.is_struct(kind):
        fields = ('"' + field.name.replace('"', '""') + '":' + type_name(field.type) for field in kind)
        return f"struct<{','.join(fields)}>"
    if pa.types.is_map(kind):
        return f"map<{type_name(kind.key_type)},{type_name(kind.item_type)}>"
    if pa.types.is_list(kind):
        return f"list<{type_name(kind.value_type)}>"
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    if pa.types.is_date(kind):
        return f"date{kind.bit_width}"
    return str(kind).replace(" ", "").replace("decimal128", "decimal").replace(",tz", ", tz")


def encodings(table):
    return [encode_row(row) for row in zip(*table.columns, strict=True)]


def bag(table):
    return Counter(encodings(table))


def digest(table):
    return digest_of(table.schema, bag(table))


def digest_of(schema, rows):
    texts = [text.encode() for field in schema for text in (field.name, type_name(field.type))]
    keys = sorted(hashlib.sha256(row).digest()[:16] for row in rows.elements())
    return hashlib.sha256(
        b"sverify-cli digest 1\n"
        + struct.pack("<Q", len(schema))
        + b"".join(struct.pack("<Q", len(text)) + text for text in texts)
        + struct.pack("<Q", len(keys))
        + b"".join(keys)
    ).hexdigest()

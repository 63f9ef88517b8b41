"""Compressed bytes, and how far they may expand."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

import pyarrow as pa

from sverify_cli.errors import UnreadableInput

SUFFIX = r"\.(?:gz|zst|bz2|xz)"
# Anything may expand to this much, and beyond it only to some multiple of its own size.
FREE_EXPANSION = 1 << 30

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bzip2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
}


def codec_of(head: bytes) -> str | None:
    return next((codec for codec, signature in _SIGNATURES.items() if re.match(signature, head)), None)


@contextmanager
def decompressing(packed: pa.NativeFile, codec: str, label: str) -> Iterator[IO[bytes]]:
    import lzma

    try:
        if codec == "xz":
            with lzma.open(packed) as stream:
                yield cast(IO[bytes], stream)
        else:
            yield pa.CompressedInputStream(packed, "bz2" if codec == "bzip2" else codec)
    except (OSError, EOFError, pa.ArrowException, lzma.LZMAError) as error:
        if getattr(error, "errno", None):  # The machine failed, as when TMPDIR is full.
            raise
        raise damaged(label, f"{codec}: {error}") from None


def damaged(label: str, reason: object) -> UnreadableInput:
    return UnreadableInput(f"{label} is cut off or damaged ({reason}).", hint="Fetch it again.")


def require_modest(label: str, packed: int, expanded: int, ratio: int) -> None:
    if expanded > max(FREE_EXPANSION, packed * ratio):
        raise UnreadableInput(
            f"{label} expands to more than the limit, which is {FREE_EXPANSION >> 30} GiB or {ratio:,} times its size.",
            hint="If you trust it, unpack it yourself.",
        )


def unpacked_name(name: str) -> str:
    """What a file is called once it has been decompressed."""
    return re.sub(f"{SUFFIX}$", "", name)

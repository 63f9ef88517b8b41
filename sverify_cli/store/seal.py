"""JSON files that carry their own checksum: the first line holds the SHA-256 of every byte after it."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from sverify_cli.errors import Damaged, TooNew

STORE_FORMAT = 2
"""The highest that this release reads."""


def _first_line(checksum: str) -> bytes:
    return b'{"checksum": "%s",\n' % checksum.encode()


def seal(fields: dict[str, Any], store_format: int = 1) -> tuple[bytes, str]:
    """The file's content, and its checksum."""
    body = json.dumps({"format": store_format, **fields}, indent=1).removeprefix("{\n").encode() + b"\n"
    checksum = hashlib.sha256(body).hexdigest()
    return _first_line(checksum) + body, checksum


def unseal(content: bytes, path: Path) -> dict[str, Any]:
    body = content.partition(b"\n")[2]
    if content != _first_line(hashlib.sha256(body).hexdigest()) + body:
        claim = re.search(rb'"format": ?(\d{1,9})', content)
        newer = claim and int(claim[1]) > STORE_FORMAT
        raise Damaged(path, "fails its checksum" + (" (if a newer release wrote it, upgrade)" if newer else ""))
    try:
        fields: dict[str, Any] = json.loads(content)
        newer = fields["format"] > STORE_FORMAT
    except (ValueError, KeyError, TypeError):
        raise Damaged(path, "is not a record of this store") from None
    if newer:
        raise TooNew(
            f"{path} has store format {fields['format']} and this release reads up to {STORE_FORMAT}: "
            "upgrade sverify-cli."
        )
    return fields

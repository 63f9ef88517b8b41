"""JSON files that carry their own checksum: the first line holds the SHA-256 of every byte after it."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from sverify_cli.errors import Damaged, TooNew

STORE_FORMAT = 3
"""The one that this release writes. It reads all earlier ones too."""


def _first_line(checksum: str) -> bytes:
    return b'{"checksum": "%s",\n' % checksum.encode()


def checksummed_json(fields: dict[str, Any]) -> tuple[bytes, str]:
    """The file's content, and its checksum."""
    body = json.dumps({"format": STORE_FORMAT, **fields}, indent=1).removeprefix("{\n").encode() + b"\n"
    checksum = hashlib.sha256(body).hexdigest()
    return _first_line(checksum) + body, checksum


def parse_checksummed(content: bytes, path: Path) -> dict[str, Any]:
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
            f"{path} has store format {fields['format']} and this release reads up to {STORE_FORMAT}.",
            hint="Upgrade sverify-cli.",
        )
    return fields

"""The arguments that git gives an external diff command."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sverify_cli.errors import UsageError
from sverify_cli.locations.local import LocalFile

_ABSENT = "."
_REGULAR = "100"  # How the mode of a file starts, and not that of a link or a submodule.


@dataclass(frozen=True)
class GitChange:
    path: str
    heading: str
    sides: tuple[LocalFile, LocalFile] | None
    """None if there are no two files to compare."""

    @classmethod
    def parse(cls, arguments: list[str]) -> Self:
        """PATH OLD-FILE OLD-ID OLD-MODE NEW-FILE NEW-ID NEW-MODE, then for a rename or a copy NEW-PATH and a note."""
        if len(arguments) == 1:
            return cls(arguments[0], f"diff {arguments[0]}", None)
        if len(arguments) not in (7, 8, 9):
            raise UsageError(
                "--git is for git to call. Set it up with `git config diff.sverify.command "
                "'sverify-cli diff --git --'`, or leave it out to compare two files."
            )
        path, old_file, _, old_mode, new_file, _, new_mode, *moved = arguments
        new_path = moved[0] if moved else path
        heading = f"diff {path}" + f" → {new_path}" * (new_path != path)
        if old_mode != new_mode:
            heading += " (added)" if old_mode == _ABSENT else " (deleted)" if new_mode == _ABSENT else f" ({new_mode})"
        if not all(mode.startswith((_REGULAR, _ABSENT)) for mode in (old_mode, new_mode)):
            return cls(new_path, heading, None)
        return cls(new_path, heading, (_side(f"a/{path}", old_file), _side(f"b/{new_path}", new_file)))


def _side(label: str, file: str) -> LocalFile:
    """Messages name the file in the repository, and not git's temporary copy."""
    return LocalFile(file if file == os.devnull else label, Path(file))

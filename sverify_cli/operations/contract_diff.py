"""Comparing the contracts at two locations, in whichever formats they are."""

import os

from sverify_cli.contracts.diff import ContractDiff, diff
from sverify_cli.contracts.found import not_odcs
from sverify_cli.contracts.lookup import find
from sverify_cli.locations.locate import names_table, require_stdin_once
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.words import FilePath


def diff_contracts(old: FilePath, new: FilePath, project: ProjectDirectory, object: str | None) -> ContractDiff:
    require_stdin_once([old, new])
    words = os.fspath(old), os.fspath(new)
    files = {word: find(word, project) for word in words if not names_table(word, project.names())}
    if any(found.kind == "odcs" for found in files.values()):
        from sverify_cli.operations.as_odcs import diff_with_odcs

        return diff_with_odcs(words, files, project, object)
    if object is not None:
        raise not_odcs(words[0])
    return diff(*((files.get(word) or find(word, project)).noting_staleness().contract for word in words))

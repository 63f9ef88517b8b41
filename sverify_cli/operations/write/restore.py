"""A proposal from an earlier version. Its entry names that version's files again, so nothing is copied."""

from dataclasses import dataclass

from sverify_cli.compare.difference import net_change
from sverify_cli.operations.write.origin import Origin, Write
from sverify_cli.store.entry import named_input
from sverify_cli.store.names import VersionSpec
from sverify_cli.store.proposal import Proposal


@dataclass
class FromVersion(Origin):
    version: VersionSpec
    message: str | None
    operation = "restore"

    def propose(self, write: Write) -> Proposal:
        table, head = write.table, write.head
        assert head is not None
        wanted = table.log.at(self.version, head)
        before, rows = table.rows(head), table.rows(wanted)
        rows.check()
        write.details["message"] = self.message or f"restored v{wanted.version}"
        write.details["read_from"] = [named_input(f"{table.name}@v{wanted.version}")]
        return Proposal(wanted.contents, rows, before, net_change(before, rows), "stored")

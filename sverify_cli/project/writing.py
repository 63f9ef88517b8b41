"""Making, changing and dropping sources."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from sverify_cli.errors import UsageError, listed, without_passwords
from sverify_cli.events import notice
from sverify_cli.operations.descriptions import Settings
from sverify_cli.project.contracts import ContractMethods
from sverify_cli.project.logs import Files, Version
from sverify_cli.project.views import ViewMethods
from sverify_cli.store.names import optional_version, parse_reference, parse_version, require_name
from sverify_cli.words import FilePath, Policy, as_list

if TYPE_CHECKING:
    import pyarrow as pa

    from sverify_cli.formats.options import ReadOptions
    from sverify_cli.operations.results import WriteResult
    from sverify_cli.operations.write.guards import Guards


class WritingMethods(ViewMethods, ContractMethods):
    def init(
        self,
        name: str,
        rows: pa.Table | Files,
        *,
        version: Version = 0,
        on_violation: Policy | None = None,
        guards: Guards | None = None,
        options: ReadOptions | None = None,
        message: str | None = None,
        time: str | datetime | None = None,
        key: Sequence[str] = (),
    ) -> WriteResult:
        """Create a source. `key` becomes its standing key."""
        from sverify_cli.operations.write.writes import Write, opened

        self.store.require_free(require_name(name))
        write = Write.of(
            self._table(name, exists=False), parse_version(version), guards, options, message, on_violation, time, key
        )
        with opened(rows) as given:
            return write.replace(given, must_create=True)

    def replace(
        self,
        name: str,
        rows: pa.Table | Files,
        *,
        version: Version | None = None,
        create: bool = False,
        on_violation: Policy | None = None,
        guards: Guards | None = None,
        options: ReadOptions | None = None,
        message: str | None = None,
        time: str | datetime | None = None,
    ) -> WriteResult:
        """Swap a source's rows for a delivery, with the command line's guards against empty and reshaped ones."""
        from sverify_cli.operations.write.writes import Write, opened

        write = Write.of(
            self._table(name, exists=not create),
            optional_version(version),
            guards,
            options,
            message,
            on_violation,
            time,
        )
        with opened(rows) as given:
            result = write.replace(given, may_create=create)
        if guards and guards.key and result.status == "committed" and result.previous_version is None:
            _tell_that_the_key_is_not_kept(name, guards.key)
        return result

    def apply(
        self,
        name: str,
        *changes: FilePath,
        insert: Files = (),
        delete: Files = (),
        upsert: Files = (),
        insert_row: Sequence[str] = (),
        delete_row: Sequence[str] = (),
        op_column: str = "_op",
        version: Version | None = None,
        guards: Guards | None = None,
        options: ReadOptions | None = None,
        message: str | None = None,
        time: str | datetime | None = None,
    ) -> WriteResult:
        """Insert and delete the rows of files, as one version. For Python values, use `source(name).apply`."""
        from sverify_cli.operations.write.batch import BatchFiles

        source = self.source(require_name(name))
        files = [changes, as_list(insert), as_list(delete), as_list(upsert)]
        with BatchFiles.opened(files, [as_list(insert_row), as_list(delete_row)], op_column) as batch:
            return source.apply(
                batch, optional_version(version), guards=guards, options=options, message=message, time=time
            )

    def restore(
        self,
        reference: str,
        *,
        version: Version | None = None,
        message: str | None = None,
        max_delete: int | str | None = None,
    ) -> WriteResult:
        """Make the rows of `NAME@V` the next version. `max_delete` takes the place of a standing limit."""
        name, wanted = parse_reference(reference)
        if wanted is None:
            raise UsageError(f"say which version to restore, as in {name}@3. `sverify-cli log {name}` lists them.")
        return self.source(name).restore(
            self.entry(reference).version, optional_version(version), message=message, max_delete=max_delete
        )

    def set(
        self,
        name: str,
        *,
        key: Sequence[str] = (),
        require: Sequence[str] = (),
        max_delete: int | str | None = None,
        require_contract: FilePath | None = None,
        strict: bool = False,
        any_order: bool = False,
        allow_new_columns: bool = False,
        unset: Sequence[str] = (),
        object: str | None = None,
        skip_unsupported: bool = False,
    ) -> Settings:
        """Store settings that hold for every later write, having checked them on the current rows."""
        from sverify_cli.operations.write.guards import Guards
        from sverify_cli.operations.write.standing import change_settings

        given = Guards(
            key=key,
            require=require,
            max_delete=max_delete,
            strict=strict,
            any_order=any_order,
            allow_new_columns=allow_new_columns,
        )
        contract = None
        if require_contract is not None:
            promises = self.find_contract(require_contract).noting_staleness().promises(object)
            contract = without_passwords(str(require_contract)), promises
        elif object is not None or skip_unsupported:
            raise UsageError("--object and --skip-unsupported are about an ODCS file. Give it with --require-contract.")
        return change_settings(self._table(name), given, contract, unset, skip_unsupported=skip_unsupported)

    def drop(self, name: str) -> list[str]:
        """Remove a table and its history. Gives the views that this leaves without an input."""
        from sverify_cli.operations.dependents import referrers_of

        readers, referrers = self.readers(name), referrers_of(self.store, name)
        self.store.drop(name)
        for source in referrers:
            notice(
                f"{source} has a standing `references` to {name}, so it takes no write until there is such a table "
                f"again, or `sverify-cli source set {source} --unset require` takes its rules away."
            )
        if readers:
            notice(f"{listed(readers)} cannot be refreshed until there is a table {name} again.")
        return readers


def _tell_that_the_key_is_not_kept(name: str, key: Sequence[str]) -> None:
    """`source init --key` does keep it, so whoever creates a source with `replace` expects the same."""
    from shlex import quote

    command = f"sverify-cli source set {name} --key {quote(','.join(key))}"
    notice(f"--key held for this write only. To make it the standing key of {name}, run `{command}`.")

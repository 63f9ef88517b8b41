"""A project directory, and everything that can be done in one. Each module has the methods of one job.

What needs pyarrow is imported where it is used: `latest`, `digest` and `log` come through here too.
"""

from sverify_cli.project.contracts import ContractMethods
from sverify_cli.project.logs import LogMethods
from sverify_cli.project.reading import ReadingMethods
from sverify_cli.project.upkeep import UpkeepMethods
from sverify_cli.project.views import ViewMethods
from sverify_cli.project.writing import WritingMethods


class Project(WritingMethods, ViewMethods, ReadingMethods, ContractMethods, UpkeepMethods, LogMethods):
    """The tables kept in a directory's `.sverify/`. With no directory, it is found as the command line finds it.

    A `reference` is `NAME` or `NAME@V`. `rows` are an Arrow table or the path of a file, directory or archive, or a
    list of such paths. Wherever a list is taken, a bare string is one item.
    """

    def __repr__(self) -> str:
        return f"Project({str(self.store.root)!r})"

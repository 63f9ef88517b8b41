"""How the library tells of notices, commits and progress without printing. The command line listens."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Advance = Callable[[int], None]


class Listener:
    """Sends notices to the `sverify_cli` logger and ignores the rest."""

    def notice(self, text: str) -> None:
        import logging

        logging.getLogger("sverify_cli").warning(text)

    def committed(self, what: str) -> None:
        pass

    def progress(self, label: str, total: int) -> AbstractContextManager[Advance]:
        return nullcontext(lambda amount: None)


_listener = Listener()


def listen(listener: Listener) -> Listener:
    """Install a listener and return the one it replaces."""
    global _listener
    previous, _listener = _listener, listener
    return previous


def notice(text: str) -> None:
    _listener.notice(text)


def committed(what: str) -> None:
    """Tell of a change that others can see from now on, so that no later failure is taken for one before it."""
    _listener.committed(what)


def progress(label: str, total: int) -> AbstractContextManager[Advance]:
    return _listener.progress(label, total)

"""The process around the command line: signals, start-up and exit."""

import gc
import os
import signal
import sys


def _fill_closed_streams() -> None:
    """A file of the store would otherwise take the free descriptor, and whatever is printed would land in it."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None and os.open(os.devnull, os.O_RDONLY) == descriptor and descriptor:
            setattr(sys, name, os.fdopen(descriptor, "w"))  # Writing still fails, as it should.


def run() -> None:
    _fill_closed_streams()
    # Without a handler, Typer turns a closed pipe into status 1, which scripts would take for "no".
    signal.signal(signal.SIGPIPE, lambda *_: os._exit(128 + signal.SIGPIPE))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    # Both shorten start-up: NumPy starts no threads that we never use, and imports trigger no collections.
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.putenv("OPENBLAS_NUM_THREADS", "1")  # Not in `os.environ`, which a transaction passes on to its command.
    gc.set_threshold(200_000)
    try:
        from sverify_cli.cli.main import main

        status = main(sys.argv[1:])
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    # Everything is flushed. Tearing down Arrow's and DuckDB's threads would only take time.
    os._exit(status)


if __name__ == "__main__":
    run()

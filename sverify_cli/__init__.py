"""Versioned tables, exact row changes and data contracts."""

import lazy_loader

__version__ = "0.4.0"

# The public names are those in __init__.pyi. Each loads on first use, so that a command which touches no row never
# imports pyarrow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

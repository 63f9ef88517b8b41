"""Contracts in the Open Data Contract Standard, version 3: read, checked on rows, compared and written."""

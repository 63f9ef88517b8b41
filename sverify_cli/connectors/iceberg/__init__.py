"""Iceberg tables: their metadata and their rows."""

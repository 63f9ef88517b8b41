"""Iceberg tables: their metadata, their rows, and publishing through a catalog."""

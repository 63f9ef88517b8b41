"""Outside systems that keep tables, each in one package.

Delta, Iceberg and the databases each give a table's `record`, which is its contract, and take a `publish`. The lakes
also give a `snapshot` of its rows, while a database is read as a file is. `lookup` knows which system is where.
"""

"""A rule's condition in the SQL that Spark and deltalake both read, and read as we do."""

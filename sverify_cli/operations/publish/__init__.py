"""Publishing a table to Delta, on the optional `deltalake` package."""

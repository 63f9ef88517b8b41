from tests.locations.buckets import bucket, proxy  # noqa: F401

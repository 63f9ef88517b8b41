"""S3 and the stores that speak its protocol, on the optional `boto3` package."""

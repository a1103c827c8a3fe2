"""The S3 protocol, for both the S3 source and the S3 store."""

"""The HTTP client under S3, the Hub and plain URLs."""

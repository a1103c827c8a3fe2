"""Uploading saves and side files to the store."""

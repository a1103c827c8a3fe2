"""Staging: copying one verified version of a source into a folder."""

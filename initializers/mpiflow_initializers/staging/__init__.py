"""Filling a folder with one verified version of a source."""

"""Grouping files into saves and series, judging them, and choosing among them. Pure."""

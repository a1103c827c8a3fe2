"""Mirrors for disconnected sites: the mirrors file, seeding a mirror, and reading from one."""

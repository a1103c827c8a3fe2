"""Model registries. Each module has `register`, which may be repeated, killed at any line, or run twice at once."""

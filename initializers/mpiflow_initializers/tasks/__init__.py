"""The work that a backend runs in a helper pod or process: its description, and one module for each kind."""

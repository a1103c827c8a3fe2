"""What a backend runs in a helper pod or process. `spec` is the format, and `dispatch` finds each task's module."""

"""Reading a folder of checkpoints: its files, their names and their headers."""

"""A folder of code on the submitter's machine: which of its files are sent, their digest, and their commit."""

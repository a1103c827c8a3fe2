"""Reads the scalars of TensorBoard's event files."""

"""Downloading what a run left: finding it, serving it from a pod, and filling a folder with it."""

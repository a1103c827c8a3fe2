"""What runs beside the ranks: a launcher that starts and restarts them, and an agent on each worker.

It runs in any training image on an interpreter of its own, so it imports the standard library and nothing else of ours.
"""

"""What the launcher's agent cannot do with the standard library alone: judge a fault, and choose a checkpoint."""

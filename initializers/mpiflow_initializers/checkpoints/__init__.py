"""Finding, uploading, keeping and resuming from the checkpoints of any training script."""

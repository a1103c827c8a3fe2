"""The controller, which drives the TrainingRuns of a cluster."""

"""Runs of a user's own TrainJob or MPIJob manifest. Their pods have neither our design nor our labels."""

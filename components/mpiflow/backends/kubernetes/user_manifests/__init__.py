"""Runs of a user manifest: a TrainJob or MPIJob whose pods have neither our templates nor our labels."""

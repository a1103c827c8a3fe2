"""Reading launchers' logs, and saving them for when the pods are gone."""

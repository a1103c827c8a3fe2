"""What `make images` and `make bundle` run. Make passes its variables in the environment."""

"""What `make images`, `bundle` and `install` run. Make passes its variables in the environment."""

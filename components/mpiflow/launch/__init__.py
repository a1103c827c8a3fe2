"""Renders the agent's settings and the ranks' command, and holds the scripts that start sshd, mpirun and ranks."""

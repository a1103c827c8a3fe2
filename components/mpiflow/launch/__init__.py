"""Renders the agent's settings and the ranks' command, and holds the POSIX sh scripts that start sshd, mpirun and each rank."""

"""Builds the mpirun command, and holds the POSIX sh scripts that start sshd, mpirun and each rank."""

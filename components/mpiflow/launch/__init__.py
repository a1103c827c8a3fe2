"""Pure: the mpirun command, and the POSIX sh that starts sshd, mpirun and each rank."""

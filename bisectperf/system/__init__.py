"""What the rest needs of the operating system: processes, files, locks, time, SSH and git."""

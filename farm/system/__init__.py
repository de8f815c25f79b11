"""What wheelfarm needs from the operating system: processes, files and the edge of the sandbox."""

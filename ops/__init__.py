"""The command line, the supervisor, the embedded stack and monitoring."""

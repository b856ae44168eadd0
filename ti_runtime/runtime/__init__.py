"""The current program, its memory, and launches."""

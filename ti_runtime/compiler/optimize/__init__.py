"""Passes that make tasks faster on any machine."""

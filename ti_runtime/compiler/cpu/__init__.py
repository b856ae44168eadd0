"""Passes that lay tasks onto CPU threads."""

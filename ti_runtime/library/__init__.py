"""Algorithms that are written in the kernel language."""

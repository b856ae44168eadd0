"""Changing a store, and deciding beforehand what a job would do to it. `writer.py` states the commit protocol."""

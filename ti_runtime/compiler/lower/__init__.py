"""Passes that turn kernels into tasks."""

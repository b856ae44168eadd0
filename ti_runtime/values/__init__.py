"""Scalars, matrices and structs. Most work both in kernels, where they write IR, and in Python."""

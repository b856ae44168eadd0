"""The values and functions of the kernel language. Most work both in kernels, where they write IR, and in Python."""

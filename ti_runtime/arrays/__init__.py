"""Ndarrays, fields and textures, from Python and inside kernels."""

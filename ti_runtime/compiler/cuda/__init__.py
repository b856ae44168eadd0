"""Passes that lay tasks onto a CUDA grid."""

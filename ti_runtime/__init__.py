"""Taichi-style kernels and compute graphs for CUDA and the CPU."""

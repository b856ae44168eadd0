"""The memory of sparse and quantized fields, and what Python does with it."""

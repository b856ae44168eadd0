"""From a kernel to the kernels of its derivatives, before it is cut into tasks."""

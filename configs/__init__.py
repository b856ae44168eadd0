"""Example simulations: each is a job file and the kernels that it names."""

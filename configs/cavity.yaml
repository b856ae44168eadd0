# Lid-driven cavity flow by the lattice Boltzmann method.
name: cavity
kernels: cavity.py
params:
  n: 128
  reynolds: 100.0
  lid: 0.1  # cells per update; keep it well below the speed of sound, 0.58
arrays:
  f: {dtype: f32, shape: [n, n], element: [9]}
  scratch: {dtype: f32, shape: [n, n], element: [9]}
  velocity: {dtype: f32, shape: [n, n], element: [2], dims: [x, y, component], units: lid speeds}
init:
  - at_rest(f)
step:
  - repeat: 50
    do:
      - stream_and_collide(f, scratch, reynolds, lid)
      - stream_and_collide(scratch, f, reynolds, lid)
  - measure(f, velocity, lid)
steps: 300
save: {every: 10, arrays: [velocity]}

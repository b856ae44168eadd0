# The second and fourth moments of an Ising magnet's magnetisation, at temperatures round its transition.
name: moments
kernels: binder.py
params:
  n: 32  # must be even
  temperature: 2.27
  passes: 1000  # over the lattice in a step, which saves their means
arrays:
  spins: {dtype: i8, shape: [n, n], from: 1}
  m2: {dtype: f64, shape: []}
  m4: {dtype: f64, shape: []}
step:
  - clear(m2, m4)
  - repeat: passes
    do:
      - heat_bath(spins, 0, temperature)
      - heat_bath(spins, 1, temperature)
      - add_moments(spins, m2, m4, 1 / passes)
steps: 200
save: {every: 1, arrays: [m2, m4]}
sweep:
  temperature: {from: 2.21, to: 2.33, step: 0.02}

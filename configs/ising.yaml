# A 2-D Ising magnet, swept over temperature through its transition at 2.269.
name: ising
kernels: ising.py
params:
  n: 128  # must be even
  temperature: 2.0
arrays:
  spins: {dtype: i8, shape: [n, n], dims: [y, x], from: 1}
  magnetisation: {dtype: f64, shape: [], from: 1}
step:
  - repeat: 25
    do:
      - flip(spins, 0, temperature)
      - flip(spins, 1, temperature)
  - measure(spins, magnetisation)
steps: 100
save: {every: 1}
sweep:
  temperature: {from: 1.7, to: 2.8, step: 0.1}

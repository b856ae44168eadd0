# A spinning disc of stars under their own gravity.
name: nbody
kernels: nbody.py
params:
  n: 2048
  softening: 0.03  # more than 0: it also keeps a body from pulling on itself
  dt: 0.004
arrays:
  position: {dtype: f32, shape: [n], element: [3], dims: [body, axis]}
  velocity: {dtype: f32, shape: [n], element: [3], dims: [body, axis]}
  mass: {dtype: f32, shape: [n], dims: [body]}
  energy: {dtype: f64, shape: []}
init:
  - spinning_disc(position, velocity, mass)
  - measure(position, velocity, mass, energy, softening)
step:
  - repeat: 10
    do:
      - drift(position, velocity, dt)
      - kick(position, velocity, mass, softening, dt)
      - drift(position, velocity, dt)
  - measure(position, velocity, mass, energy, softening)
steps: 100
save: {every: 1, arrays: [position, energy]}

# A dam break by the material point method.
name: dam_break
kernels: dam_break.py
params:
  n: 96
  particles: 12000
  column: [0.3, 0.6]  # the water's width and height
  gravity: [0, -9.8]
  stiffness: 400.0
  dt: 2e-4            # keep dt * n * sqrt(stiffness) under 0.5
arrays:
  position: {dtype: f32, shape: [particles], element: [2], dims: [particle, axis], units: m}
  velocity: {dtype: f32, shape: [particles], element: [2]}
  gradient: {dtype: f32, shape: [particles], element: [2, 2]}
  volume: {dtype: f32, shape: [particles], from: 1}
  node_mass: {dtype: f32, shape: [n, n]}
  node_momentum: {dtype: f32, shape: [n, n], element: [2]}
  wall_impulse: {dtype: f64, shape: [], element: [2], dims: [axis]}
  momentum: {dtype: f64, shape: [], element: [2], dims: [axis]}
  mass: {dtype: f64, shape: []}
init:
  - pour(position, column, n)
  - to_grid(position, velocity, gradient, volume, node_mass, node_momentum, column, stiffness, dt)
  - measure(velocity, node_mass, mass, momentum, column)
step:
  - repeat: 50
    do:
      - to_grid(position, velocity, gradient, volume, node_mass, node_momentum, column, stiffness, dt)
      - push(node_mass, node_momentum, wall_impulse, gravity, dt)
      - to_particles(position, velocity, gradient, volume, node_mass, node_momentum, dt)
  - measure(velocity, node_mass, mass, momentum, column)
steps: 90
save: {every: 1, arrays: [position, mass, momentum, wall_impulse]}

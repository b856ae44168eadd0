# Taylor-Green vortices that drift and decay, by projection with texture advection.
name: taylor_green
kernels: taylor_green.py
params:
  n: 96
  viscosity: 0.05
  drift: [0.5, 0.25]
  dt: 0.005        # keep viscosity * dt * (n / 2 pi)^2 under 0.25
  tolerance: 1e-4  # of the divergence
arrays:
  u: {texture: rg32f, shape: [n, n]}
  rough: {texture: rg32f, shape: [n, n]}
  w: {dtype: f32, shape: [n, n], element: [2]}
  p: {dtype: f32, shape: [n, n]}
  next_p: {dtype: f32, shape: [n, n]}
  unsettled: {dtype: i32, shape: []}
  vorticity: {dtype: f32, shape: [n, n], dims: [x, y]}
  energy: {dtype: f64, shape: []}
init:
  - vortices(u, drift)
  - measure(u, vorticity, energy, drift)
step:
  - repeat: 20
    do:
      - advect(u, rough, dt)
      - sharpen_and_diffuse(u, rough, w, unsettled, viscosity, dt)
      - repeat_while: unsettled
        max: 1000
        do:
          - relax(w, p, next_p, unsettled, dt, tolerance)
          - relax(w, next_p, p, unsettled, dt, tolerance)
      - project(w, p, u, dt)
  - measure(u, vorticity, energy, drift)
steps: 60
save: {every: 1, arrays: [vorticity, energy]}

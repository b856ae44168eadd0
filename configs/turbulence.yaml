# Decaying 2-D turbulence, whose vortices merge, by the pseudo-spectral method.
name: turbulence
kernels: turbulence.py
params:
  n: 128
  viscosity: 1e-3
  peak: 6  # the wavenumber that is stirred most
  drift: [0, 0]
  dt: 0.01
derived: {half: n // 2 + 1}
arrays:
  vorticity: {dtype: f64, shape: [n, n], dims: [x, y]}
  w: {dtype: f64, shape: [n, half], element: [2]}
  trial: {dtype: f64, shape: [n, half], element: [2]}
  total: {dtype: f64, shape: [n, half], element: [2]}
  rate: {dtype: f64, shape: [n, half], element: [2]}
  parts: {dtype: f64, shape: [4, n, half], element: [2]}
  grids: {dtype: f64, shape: [4, n, n]}
  change: {dtype: f64, shape: [n, n]}
  stage: {dtype: i32, shape: []}
  energy: {dtype: f64, shape: []}
  enstrophy: {dtype: f64, shape: []}
coords:
  x: {step: 2 * pi / n}
  y: {step: 2 * pi / n}
init:
  - noise(vorticity)
  - to_modes(vorticity, w)
  - stir(w, peak)
  - begin(w, trial)
  - to_grid(w, vorticity)
  - measure(w, energy, enstrophy)
step:
  - repeat: 80  # 20 time steps of four stages
    do:
      - differentiate(trial, parts)
      - to_grids(parts, grids)
      - carry(grids, change, drift)
      - to_modes(change, rate)
      - runge_kutta(w, trial, total, rate, stage, viscosity, dt)
  - to_grid(w, vorticity)
  - measure(w, energy, enstrophy)
steps: 60
save: {every: 1, arrays: [vorticity, energy, enstrophy]}

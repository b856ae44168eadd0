# Waves in a closed basin, over a seabed from a NetCDF file.
# `python seabed.py` writes that file again.
kernels: basin.py
params: {n: 64, length: 64e3, courant: 0.4, drag: 1e-4}
derived: {dx: length / n}
coords:
  x: {start: dx / 2, step: dx, units: m}
  y: {start: dx / 2, step: dx, units: m}
arrays:
  depth: {dtype: f32, dims: [y, x], units: m, from: seabed.nc/depth}
  height: {dtype: f32, shape: [n, n], dims: [y, x], units: m}
  u: {dtype: f32, shape: [n, n + 1]}
  v: {dtype: f32, shape: [n + 1, n]}
  time: {dtype: f64, shape: [], units: s}
  dt: {dtype: f64, shape: []}
  gauge: {dtype: f32, shape: [], units: m}
  calm: {dtype: i32, shape: []}
init: heave(height)
step:
  - tick(depth, height, time, dt, courant * dx, next_stop)
  - flow(u, v, height, depth, dt, dx, drag)
  - observe(height, gauge, calm)
clock: time
until: {time: 1500, flag: calm}
save:
  - {every: {time: 300}, arrays: [height], once: [depth]}
  - {name: gauges, every: 1, arrays: [gauge]}

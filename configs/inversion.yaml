# Full-waveform inversion: finds a hidden anomaly in the speed of sound, from waves that have crossed it.
name: inversion
kernels: inversion.py
params:
  n: 64
  shots: 8
  receivers: 32
derived:
  turns: 3 * n // 2
arrays:
  speed: {dtype: f32, shape: [n, n], dims: [y, x], from: 0.4}
  truth: {dtype: f32, shape: [n, n], dims: [y, x]}
  observed: {dtype: f32, shape: [turns, shots, receivers], dims: [sample, shot, receiver]}
  u: {dtype: f32, shape: [shots, n, n]}
  old: {dtype: f32, shape: [shots, n, n]}
  true_u: {dtype: f32, shape: [shots, n, n]}
  true_old: {dtype: f32, shape: [shots, n, n]}
  turn: {dtype: i32, shape: []}
  misfit: {dtype: f32, shape: []}
# This makes up the observations. With your own, give `observed` a `from` and drop `init`.
init:
  - hide_anomaly(truth)
  - repeat: turns
    do:
      - propagate(true_u, true_old, truth, turn, 0)
      - propagate(true_old, true_u, truth, turn, 1)
      - record(true_u, observed, turn)
  - rewind(turn)
step:
  - propagate(u, old, speed, turn, 0)
  - propagate(old, u, speed, turn, 1)
  - compare(u, observed, turn, misfit)
steps: turns
fit: {minimize: misfit, vary: {speed: {min: 0.3, max: 0.5}}, iterations: 30}
save: {arrays: [speed, truth]}

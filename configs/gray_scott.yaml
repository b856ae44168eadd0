# Gray-Scott patterns over feed and kill rates. Under `ti-flows serve` the sweep grows further each night.
name: gray_scott
kernels: gray_scott.py
params:
  n: 192
  feed: 0.04
  kill: 0.06
arrays:
  u: {dtype: f32, shape: [n, n], dims: [y, x]}
  v: {dtype: f32, shape: [n, n], dims: [y, x]}
  next_u: {dtype: f32, shape: [n, n]}
  next_v: {dtype: f32, shape: [n, n]}
init:
  - inoculate(u, v)
step:
  - react(u, v, next_u, next_v, feed, kill)
  - react(next_u, next_v, u, v, feed, kill)
steps: 5000
save: {every: 125, arrays: [v]}
sweep:
  feed: [0.026, 0.034, 0.042]
  kill: [0.056, 0.059, 0.061, 0.063]
schedule: {cron: "0 2 * * *", mode: continue}

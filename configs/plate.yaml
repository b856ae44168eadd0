# Nonlinear diffusion, by a solver class that Python steps.
kernels: plate.py
params: {n: 48, conductivity: 0.5, edges: cold}
model: Plate(n, conductivity, edges=edges)
arrays:
  temperature: {is: model.now, dims: [y, x], units: K}
step: model.step()
clock: model.time
steps: 75
save: {every: 25, arrays: [temperature]}

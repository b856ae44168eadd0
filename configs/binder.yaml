# A pipeline: the Ising model's critical temperature, from where the Binder cumulants of three sizes cross.
extends: moments.yaml
name: binder
needs:
  small: {job: moments.yaml, params: {n: 8}}
  medium: {job: moments.yaml, params: {n: 16}}
params:
  n: 32  # the largest of the three sizes, which must be even
after: crossing.py:critical_temperature

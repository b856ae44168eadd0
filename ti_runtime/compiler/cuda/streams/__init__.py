"""Takes many turns of a chain of stencils in one pass over a GPU's memory.

A block walks down a strip of the grid. Each thread has a few neighbouring columns, and keeps the last rows of every
stage's results in registers, so that the later stages follow a few rows behind. Neighbours along the last axis come
from other lanes, and in 3-D those along the middle axis through shared memory. Each stage spoils a rim of the strip, so
strips overlap by that much, and continue around the grid's ends.

Sound because each kept value comes from the same operations on the same values as before, and because no block reads
what another writes: an array whose old values are needed in the rims is written to a shadow, and back by the next pass.
"""

"""Bounds on a job, chosen so that any file is accepted or refused within about a second."""

FILE_BYTES = 128 << 10
VALUES = 5_000
"""Keys, numbers, lists and so on in a job file, counting an alias as all that it stands for."""
DEPTH = 32
CALL_CHARACTERS = 2_000
EXPRESSION_TOKENS = 200
"""The numbers, names, operators, brackets and commas of one expression."""
DERIVED = 100
SWEEP_TERMS = 500_000
"""The terms of a job's arithmetic, times the points of its sweep that differ in what it takes."""
TEXT_CHARACTERS = 1_000
BASES = 8
"""In a chain of `extends`."""
NEEDS = 100
"""The entries of `needs` in a pipeline. Those of a job that is needed twice count twice."""
NEEDS_DEPTH = 16
SAVES = 32
FILES = 10_000
RANK = 8
SWEEP_POINTS = 10_000
MEMBERS = 2_000_000
"""Of an ensemble."""
TABLE_BYTES = 2 << 20
COLUMN_FILE_BYTES = 64 << 20
"""Of a CSV file that gives an array's values."""
COUNT = 2**31 - 1
"""Of a `repeat`, which the device counts in 32 bits."""
STEPS = 2**53
SEED = 2**31 - 1
SHIPPED_BYTES = 1 << 30
"""Of local files that travel to Dask workers with a job."""

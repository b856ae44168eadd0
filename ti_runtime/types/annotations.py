"""`ti.types.annotations`: the annotation of what is fixed at compile time."""

from ti_runtime.arrays.annotations import Template
from ti_runtime.arrays.annotations import Template as template
from ti_runtime.arrays.triplets import sparse_matrix_builder

__all__ = ["Template", "sparse_matrix_builder", "template"]

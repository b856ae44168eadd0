"""`ti.graph`: kernels chained into a graph that is compiled as a whole and replayed."""

from ti_runtime.graph.arg import Arg, ArgKind
from ti_runtime.graph.builder import GraphBuilder, Sequential
from ti_runtime.graph.compiled import CompiledGraph
from ti_runtime.graph.recorded import explain_recorded

Graph = CompiledGraph

__all__ = ["Arg", "ArgKind", "CompiledGraph", "Graph", "GraphBuilder", "Sequential", "explain_recorded"]

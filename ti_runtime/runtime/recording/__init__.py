"""Records ordinary calls into graphs.

`queue` launches a call at once, or lets it wait. `pieces` says which graphs a stretch of calls could be, `candidates`
which of those have paid for themselves, and `graphs` compiles and launches one. `recorder` joins these.
"""

"""Records ordinary calls into graphs.

`queue` launches a call at once, or lets it wait. `pieces` says which graphs a stretch of calls could be, `recorder`
decides which of those to compile and to use, and `graphs` compiles and launches one.
"""

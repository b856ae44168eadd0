"""Kernels, functions and classes that exist only in memory, as in a notebook's cells, written out as one Python file.

A job then loads that file like any other, so worker processes, the identity and the store need know nothing of cells.
Definitions are copied from their source, and all that they name is rebuilt with the value that it has now. The file
depends on nothing else, such as the numbers of the cells, so the same cells give the same file in a new process.
"""

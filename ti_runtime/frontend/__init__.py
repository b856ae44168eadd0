"""From Python source to IR.

The front end interprets a function's syntax tree over ordinary Python values. Constants stay Python objects and
operations on `Expr`s write IR, so `ti.static`, templates and inlining are one mechanism.
"""

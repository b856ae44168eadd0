"""Finds chains of stencils, which each machine then runs many steps at a time in one pass over memory."""

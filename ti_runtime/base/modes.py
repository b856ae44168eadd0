"""Taichi's names for the parts and the modes of differentiation."""

import enum


class SNodeGradType(enum.Enum):
    """A field itself, its `.grad` or its `.dual`."""

    PRIMAL = 0
    ADJOINT = 1
    DUAL = 2


class AutodiffMode(enum.Enum):
    FORWARD = 0
    REVERSE = 1
    NONE = 2
    VALIDATION = 3

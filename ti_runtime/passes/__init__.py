"""Passes: IR in, IR out. Each module's docstring says when its pass is sound."""

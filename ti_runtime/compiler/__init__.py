"""From a schedule to C++ source. `passes` lists the passes, and each pass's docstring says when it is sound."""

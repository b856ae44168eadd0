"""From a schedule to C++ source. `pipeline.py` lists the passes, and each pass's docstring says when it is sound."""

"""From IR to C++: one emitter, and a thin dialect for each back end."""

"""From mapped tasks to C++ source, and the frames and steps that launch it."""

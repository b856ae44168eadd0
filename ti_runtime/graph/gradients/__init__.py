"""The gradient of a graph that overwrites its state, in bounded memory."""

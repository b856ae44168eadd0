"""What `import taichi` finds in a process that a program under `python -m ti_runtime` has spawned."""

from ti_runtime import alias

alias.install()

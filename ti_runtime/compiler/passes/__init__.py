"""Every pass over a plan, in the order in which it runs. A program loads only the list of its own machine.

First `link` cuts each kernel into tasks, fixes how each float operation rounds, turns random draws into arithmetic, and
binds the tasks to the arrays of one run. A machine's `ARRANGING` then decides what is launched, and its `MAPPING` lays
each task onto the machine. Afterwards all tasks are `MappedTask`s, which the emitter turns into C++.
"""

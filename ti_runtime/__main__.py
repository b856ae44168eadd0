"""`python -m ti_runtime`: runs a Taichi program as it stands."""

import os
import runpy
import sys
from functools import partial

from ti_runtime import alias

_USAGE = """\
usage: python -m ti_runtime SCRIPT [ARGUMENT ...]
       python -m ti_runtime -m MODULE [ARGUMENT ...]

Runs a program as Python does, but `import taichi` gives it ti_runtime."""


def main(words: list[str]) -> int:
    match words:
        case ["-h" | "--help", *_]:
            print(_USAGE)
            return 0
        case ["-m", module, *arguments]:
            run = partial(runpy.run_module, module, alter_sys=True)
        case [script, *arguments] if not script.startswith("-"):
            if not os.path.exists(script):
                print(f"ti_runtime: there is no file {script}", file=sys.stderr)
                return 2
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            run = partial(runpy.run_path, os.path.abspath(script))
        case _:
            print(_USAGE, file=sys.stderr)
            return 2
    sys.argv[1:] = arguments
    alias.install()
    try:
        run(run_name="__main__")
    except Exception as error:
        trace = error.__traceback__
        while trace and id(trace.tb_frame.f_globals) in (id(globals()), id(vars(runpy))):  # not the program's frames
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

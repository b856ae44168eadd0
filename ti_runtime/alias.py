"""Makes `import taichi` give this package, for `python -m ti_runtime` and for jobs."""

import importlib
import importlib.abc
import importlib.machinery
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

TAICHI, _OURS = "taichi", "ti_runtime"
_EXAMPLES = "taichi.examples"
_STAND_IN = str(Path(__file__).with_name("standin"))


class TaichiFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers an import of `taichi`, or of a part of it, with ours."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != TAICHI or name.startswith(f"{_EXAMPLES}."):
            return None
        return (name == _EXAMPLES and _installed_examples()) or ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        ours = _OURS + name.removeprefix(TAICHI)
        try:
            found = sys.modules[name] = importlib.import_module(ours)
        except ModuleNotFoundError as error:
            if error.name != ours:
                raise
            raise ModuleNotFoundError(f"Here taichi is ti_runtime, which has no {name}", name=name) from None
        if not hasattr(found, "__path__"):  # Python asks no finder for a part of what is no package.
            parts = {path: part for path, part in sys.modules.copy().items() if path.startswith(f"{ours}.")}
            sys.modules.update({name + path.removeprefix(ours): part for path, part in parts.items()})


def _installed_examples() -> ModuleSpec | None:
    """They are programs like any other, and some import others. Nothing else of an installed Taichi is loaded."""
    spec = importlib.machinery.PathFinder.find_spec(TAICHI, [entry for entry in sys.path if entry != _STAND_IN])
    folders = [os.path.join(folder, "examples") for folder in (spec and spec.submodule_search_locations) or ()]
    examples = ModuleSpec(_EXAMPLES, None, is_package=True)
    examples.submodule_search_locations = [*filter(os.path.isdir, folders)]
    return examples if examples.submodule_search_locations else None


def install() -> None:
    """For the rest of this process, and for the workers of `multiprocessing`, which inherit only `sys.path`."""
    sys.meta_path.insert(0, TaichiFinder())
    sys.modules[TAICHI] = sys.modules[_OURS]
    if _STAND_IN not in sys.path:
        sys.path.insert(1, _STAND_IN)

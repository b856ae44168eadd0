"""What the file can import, because any process that runs the job has it too. All else is the user's own."""

import functools
import importlib.util
import site
import sys
import sysconfig
import types
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import ti_runtime as ti

_OURS = ("ti_flows", "ti_runtime")


@functools.cache
def _folders() -> list[Path]:
    standard = map(sysconfig.get_path, ("stdlib", "platstdlib"))
    return [Path(each).resolve() for each in (*standard, *site.getsitepackages(), site.getusersitepackages())]


@functools.cache
def _is_installed_file(file: str) -> bool:
    """A compiled extension has no source to copy."""
    return not file.endswith(".py") or any(map(Path(file).resolve().is_relative_to, _folders()))


def is_installed(module: types.ModuleType) -> bool:
    name, spec = module.__name__, vars(module).get("__spec__")
    if name.partition(".")[0] in _OURS:
        return True
    if name == "__main__" or spec is None or sys.modules.get(name) is not module:
        return False
    return _is_installed_spec(spec)


def _is_installed_spec(spec: ModuleSpec) -> bool:
    places = [spec.origin] if spec.origin else [f"{each}/__init__.py" for each in spec.submodule_search_locations or ()]
    return all(map(_is_installed_file, places))


def imports_own(dotted: str) -> bool:
    """Whether importing this would find a module of the user's."""
    top = dotted.partition(".")[0]
    if module := sys.modules.get(top):
        return not is_installed(module)
    spec = importlib.util.find_spec(top)
    return spec is not None and not _is_installed_spec(spec)


@functools.cache
def _public() -> dict[int, str]:
    spaces = {"": ti, "types.": ti.types, "math.": ti.math, "graph.": ti.graph}
    found: dict[int, str] = {}
    for prefix, space in spaces.items():
        for name in sorted(space.__all__, key=len):
            if name in vars(space):
                found.setdefault(id(vars(space)[name]), prefix + name)
    return found


def public_name(thing: object) -> str | None:
    """Its path within `ti`."""
    return _public().get(id(thing))


def import_path(thing: Any) -> tuple[str, str] | None:
    """An installed module, and the dotted name that the thing has in it."""
    # `random.random` is a method of the module's own generator, which the job seeds.
    owner = type(getattr(thing, "__self__", thing)).__module__
    for home in (getattr(thing, "__module__", None), owner):
        if isinstance(home, str) and (module := sys.modules.get(home)) and is_installed(module):
            for name in (getattr(thing, "__qualname__", None), getattr(thing, "__name__", None)):
                if isinstance(name, str) and _follow(module, name) is thing:
                    return home, name
    return None


def _follow(start: object, dotted: str) -> object:
    return functools.reduce(lambda found, name: getattr(found, name, None), dotted.split("."), start)

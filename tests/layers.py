"""Who imports whom in a package. Imports within functions and under `if` count like any other.

An order gives the parts of some folders, each as a list. A part imports only itself and earlier parts, and those in
one string are independent of each other. Parts that are not listed come last.
"""

import ast
import graphlib
from importlib.util import resolve_name


def imports(package):
    """Each module with the modules that it imports, as dotted names."""
    paths = {".".join(path.relative_to(package.parent).with_suffix("").parts): path for path in package.rglob("*.py")}
    found = {name.removesuffix(".__init__"): set() for name in paths}
    for name, path in paths.items():
        imported = found[name.removesuffix(".__init__")]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                imported |= {inner if (inner := f"{source}.{alias.name}") in found else source for alias in node.names}
    return found


def circle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def is_within(module, folder):
    return f"{module}.".startswith(f"{folder}.")


def importers(graph, *libraries):
    return {name for name, imported in graph.items() if {each.split(".")[0] for each in imported} & {*libraries}}


def _place(module, folder, layers):
    """The rank and the name of the part of `folder` that holds the module."""
    part = module.removeprefix(folder).removeprefix(".").partition(".")[0]
    return next(((rank, part) for rank, parts in enumerate(layers) if part in parts.split()), (len(layers), ""))


def unlisted(graph, order):
    """The modules that are in no part of their folder, but for the folder's own."""
    inside = ((module, folder) for folder in order for module in graph if module.startswith(f"{folder}."))
    return {module for module, folder in inside if not _place(module, folder, order[folder])[1]}


def out_of_order(graph, order):
    wrong = set()
    for folder, layers in order.items():
        places = {module: _place(module, folder, layers) for module in graph if is_within(module, folder)}
        for importer, own in places.items():
            others = {module: places[module] for module in graph[importer] & places.keys()}
            wrong |= {(importer, module) for module, other in others.items() if other != own and other[0] >= own[0]}
    return wrong

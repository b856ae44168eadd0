import ast

from tests.flows.helpers import ROOT

DOCUMENTED = (
    "prefect.cache_policies",
    "prefect.client.orchestration",
    "prefect.client.schemas",
    "prefect.events",
    "prefect.exceptions",
    "prefect.runtime",
    "prefect.settings",
    "prefect.states",
)


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_internal(name):
    parts = name.split(".")
    is_public = (len(parts) <= 2 or name.startswith(DOCUMENTED)) and not any(part.startswith("_") for part in parts)
    return parts[0] in ("prefect", "prefect_dask") and not is_public


def test_only_one_file_imports_prefects_internals():
    users = [path.name for path in (ROOT / "flows").rglob("*.py") if any(map(is_internal, imported(path)))]
    assert users == ["internals.py"]

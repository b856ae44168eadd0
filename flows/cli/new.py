"""The command that copies one of the simulations that come with the package."""

import re
import shlex
from argparse import Namespace
from importlib import resources
from pathlib import Path
from typing import Any

from ti_flows.messages import JobError, suggest


def register(commands: Any) -> None:
    new = commands.add_parser("new", help="copy a ready-made simulation to start from, or list them")
    new.add_argument("name", metavar="NAME", nargs="?", help="leave it out for the list")
    new.add_argument("folder", metavar="FOLDER", nargs="?", default=".", help="default: the current one")
    new.set_defaults(command=_new)


def _files_of(job: str) -> list[str]:
    """The job file, and the shipped files that it names, directly or not."""
    shipped, files = resources.files("ti_flows.configs"), [job]
    for file in files:
        words = re.findall(r"\w+\.\w+", (shipped / file).read_text()) if file.endswith(".yaml") else []
        files += [word for word in dict.fromkeys(words) if word not in files and (shipped / word).is_file()]
    return files


def _new(arguments: Namespace) -> int:
    shipped, name, folder = resources.files("ti_flows.configs"), arguments.name, Path(arguments.folder)
    jobs = {file.name: _files_of(file.name) for file in shipped.iterdir() if file.name.endswith(".yaml")}
    parts = {file for files in jobs.values() for file in files[1:]}
    names = sorted(job.removesuffix(".yaml") for job in jobs.keys() - parts)
    if name is None:
        for name in names:
            summary = (shipped / f"{name}.yaml").read_text().partition("\n")[0].removeprefix("# ")
            print(f"{name:{max(map(len, names))}}  {summary}")
        return 0
    if name not in names:
        raise JobError(f"There is no simulation named '{name}'.{suggest(name, names)}")
    job, targets = folder / f"{name}.yaml", [folder / file for file in jobs[f"{name}.yaml"]]
    try:
        for target in targets:
            if target.exists() or target.is_symlink():
                raise JobError(f"{target} already exists. Name another folder: ti-flows new {name} FOLDER")
        folder.mkdir(parents=True, exist_ok=True)
        for target in targets:
            with target.open("xb") as file:
                file.write((shipped / target.name).read_bytes())
    except OSError as error:
        raise JobError(f"Cannot write into {folder}: {error.strerror}.") from None
    print(f"Wrote {', '.join(map(str, targets[:-1]))} and {targets[-1]}. Next: ti-flows run {shlex.quote(str(job))}")
    return 0

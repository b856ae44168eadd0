"""The command that writes results as NetCDF or for ParaView."""

from argparse import Namespace
from typing import Any

from ti_flows import api
from ti_flows.store.format.series import MAIN


def register(commands: Any) -> None:
    export = commands.add_parser("export", help="write the snapshots as CF NetCDF, or as a time series for ParaView")
    export.add_argument("output", metavar="OUTPUT", help="the output of a run or of a sweep")
    export.add_argument("words", metavar="PARAM=VALUE", nargs="*", help="of a sweep, only the points with this value")
    export.add_argument("-o", dest="file", required=True, help="a .nc for NetCDF, or a .pvd for ParaView")
    export.add_argument("--series", default=MAIN, metavar="NAME", help="the entry of `save` with this name")
    export.add_argument("--array", action="append", default=[], help="only this array; may be given again")
    export.add_argument("--steps", default=":", help="only these steps: N, `last`, FIRST:LAST or FIRST:LAST:EVERY")
    export.add_argument(
        "--positions", action="append", default=[], metavar="ARRAY", help="for ParaView, where the particles are"
    )
    export.add_argument("--overwrite", action="store_true", help="replace a file that is no export of this output")
    export.set_defaults(command=_export)


def _export(given: Namespace) -> int:
    from ti_flows.export import Request, export

    request = Request(
        given.output, given.file, given.series, given.array, given.steps, given.words, given.positions, given.overwrite
    )
    with api.public_errors():
        print("\n".join(export(request)))
    return 0

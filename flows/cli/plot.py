"""The command that draws results."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from ti_flows import api, store


def register(commands: Any) -> None:
    plot = commands.add_parser("plot", help="draw the snapshots of a run or a sweep, as a picture or an animation")
    plot.add_argument("output", metavar="OUTPUT", help="the output of a run or of a sweep")
    plot.add_argument(
        "words", metavar="PARAM=VALUE", nargs="*", help="of a sweep, draw only the points with this value"
    )
    plot.add_argument("-o", dest="file", help="a .png, .svg or .pdf, or a .gif or .mp4 to animate (default: NAME.png)")
    plot.add_argument("--array", action="append", default=[], help="draw only this array; may be given again")
    plot.add_argument("--series", metavar="NAME", help="draw only the entry of `save` with this name")
    end = plot.add_mutually_exclusive_group()
    end.add_argument("--step", type=int, help="draw the snapshot of this step, or animate up to it")
    end.add_argument("--time", type=float, help="the same for the snapshot that is nearest to this simulated time")
    plot.set_defaults(command=_plot)


def _plot(arguments: Namespace) -> int:
    from ti_flows.plot import plot

    name = store.absolute(arguments.output).rstrip("/").rpartition("/")[2]
    file = Path(arguments.file or f"{name}.png")
    with api.public_errors():
        plot(
            arguments.output,
            file,
            arguments.array,
            arguments.step,
            arguments.words,
            time=arguments.time,
            series=arguments.series,
        )
    print(f"Wrote {file}")
    return 0

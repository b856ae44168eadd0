"""The commands that read results."""

from argparse import Namespace
from typing import Any


def register(commands: Any) -> None:
    status = commands.add_parser("status", help="show how far a run has got, and where it came from")
    status.add_argument("output", metavar="OUTPUT", help="a store, or a folder of them")
    status.add_argument("--json", action="store_true", help="print JSON")
    status.set_defaults(command=_status)
    verify = commands.add_parser("verify", help="check every chunk and hash of a store")
    verify.add_argument("output", metavar="OUTPUT", help="a store, or a folder of them")
    verify.set_defaults(command=_verify)


def _status(arguments: Namespace) -> int:
    from ti_flows.store.commands import status_command

    return status_command(arguments.output, arguments.json)


def _verify(arguments: Namespace) -> int:
    from ti_flows.store.commands import verify_command

    return verify_command(arguments.output)

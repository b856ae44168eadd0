"""The commands that read results."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Collection
from typing import Any

from ti_flows.store import FIT, NotAStore, Refused, Status, StoreError, absolute, find_stores, join, read_head, status
from ti_flows.store.format.after import RECORD, AfterRecord
from ti_flows.store.format.head import SERIES
from ti_flows.store.reading.after import damaged_files, read_after

PROBLEMS_SHOWN = 50


def register(commands: Any) -> None:
    status_parser = commands.add_parser("status", help="show how far a run has got, and where it came from")
    status_parser.add_argument("output", metavar="OUTPUT", help="a store, or a folder of them")
    status_parser.add_argument("--json", action="store_true", help="print JSON")
    status_parser.set_defaults(command=_status)
    verify_parser = commands.add_parser("verify", help="check every chunk and hash of a store")
    verify_parser.add_argument("output", metavar="OUTPUT", help="a store, or a folder of them")
    verify_parser.set_defaults(command=_verify)


def _named(output: str) -> str:
    return absolute(output).removesuffix(f"/{SERIES}")


def _for_each_store(output: str, visit: Callable[[str], int]) -> int:
    def guarded(action: Callable[[str], int], location: str) -> int:
        try:
            return action(location)
        except StoreError as error:
            print(f"error: {error}", file=sys.stderr)
            return 2 if isinstance(error, Refused) else 1

    def visit_all(location: str) -> int:
        stores = find_stores(_named(location))
        if not stores:
            raise NotAStore(f"There is no store at {absolute(location)}.")
        return max(guarded(visit, store) for store in stores)

    return guarded(visit_all, output)


def _status(arguments: Namespace) -> int:
    output, as_json = arguments.output, arguments.json
    found: list[Status] = []

    def visit(location: str) -> int:
        found.append(status(location))
        return 0

    code = _for_each_store(output, visit)
    if len(found) == 1 and found[0].output == _named(output):
        print(json.dumps(found[0].record(), indent=2) if as_json else found[0].text())
    elif found and as_json:
        print(json.dumps([each.record() for each in found], indent=2))
    elif found:
        print("\n".join(f"{each.output}: {each.line()}" for each in found))
    if found and not as_json and (record := read_after(location := _named(output))):
        print(f"{location}/{RECORD}: {_after_line(location, record)}")
    if not as_json and (fit := _fit_within(output, [each.output for each in found])):
        print(f"{fit}: {status(fit).line()}")
    return code


def _fit_within(output: str, seen: Collection[str]) -> str | None:
    """Until the fit has ended, it is the only store there, and is found like any other."""
    fit = join(_named(output), FIT)
    return fit if seen and fit not in seen and read_head(fit) else None


def _after_line(location: str, record: AfterRecord) -> str:
    from ti_flows.batch.summary import result_stamp

    if not record.is_finished:
        return f"{record.function} was interrupted"
    needs = "".join(f", {name} (stamp {need.stamp})" for name, need in record.needs.items())
    since = "" if record.results == result_stamp(location) else ". The results have changed since"
    made = ", ".join(record.names) or "nothing"
    return f"{record.function} made {made} from the results (stamp {record.results}){needs}{since}"


def _verify(arguments: Namespace) -> int:
    from ti_flows.store.reading.verification import verify

    seen: list[str] = []

    def visit(location: str) -> int:
        seen.append(location)
        verdict = verify(location)
        if not verdict.problems:
            print(f"{location}: ok. {verdict.chunks} chunks were read, and every checksum and hash matches.")
            return 0
        print(f"{location}: damaged.")
        print("\n".join(f"  {problem}" for problem in verdict.problems[:PROBLEMS_SHOWN]))
        if len(verdict.problems) > PROBLEMS_SHOWN:
            print(f"  and {len(verdict.problems) - PROBLEMS_SHOWN} more")
        return 1

    code = _for_each_store(arguments.output, visit)
    if code < 2 and (fit := _fit_within(arguments.output, seen)):
        code = max(code, _for_each_store(fit, visit))
    if code < 2 and (record := read_after(location := _named(arguments.output))):
        problems = damaged_files(location, record)[:PROBLEMS_SHOWN]
        print("\n  ".join([f"{location}/{RECORD}: {'damaged' if problems else 'ok'}.", *problems]))
        code = max(code, bool(problems))
    return code

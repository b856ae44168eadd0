"""The `ti-flows` command. A command imports what it needs when it runs, so that a bad job is refused quickly."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence

from ti_flows import store
from ti_flows.cli import jobs, new, plot, stores
from ti_flows.errors import JobError, RunError, without_credentials

FAILED, BAD_JOB, INTERRUPTED, TERMINATED = 1, 2, 130, 143


class _Terminated(BaseException):
    """SIGTERM. As an exception it lets the run write a checkpoint, and Prefect send what it has queued."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ti-flows",
        description="Run simulations that are described in YAML job files.",
        epilog="Exit codes: 0 success, 1 a failed run, 2 a bad job or input, 130 or 143 stopped after a checkpoint.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (new, jobs, stores, plot):
        module.register(commands)
    return parser


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse stops collecting a list of words at the first option.
    if rest and (not hasattr(arguments, "words") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.words = [*getattr(arguments, "words", []), *rest]
    return arguments


def _terminate(*_: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise _Terminated


def _show_messages() -> None:
    logger = logging.getLogger("ti_flows")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _arguments(argv)
    _show_messages()
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        code: int = arguments.command(arguments)
        sys.stdout.flush()
    except (JobError, store.Refused) as error:
        return _report(f"error: {error}", BAD_JOB)
    except (RunError, store.StoreError) as error:
        return _report(f"error: {error}", FAILED)
    except KeyboardInterrupt:
        return _report("Stopped by Ctrl-C. The same command resumes.", INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except BaseException as error:
        if isinstance(error, _Terminated) or type(error).__name__ == "TerminationSignal":
            return _report("Stopped by SIGTERM. The same command resumes.", TERMINATED)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)
    return code


def _report(message: str, code: int) -> int:
    print(without_credentials(message), file=sys.stderr)
    return code

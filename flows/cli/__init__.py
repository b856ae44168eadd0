"""The `ti-flows` command. A command imports what it needs when it runs, so that a bad job is refused quickly."""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from ti_flows import store
from ti_flows.cli import export, jobs, new, plot, stores
from ti_flows.errors import JobError, RunError
from ti_flows.messages import without_credentials

FAILED, BAD_JOB, INTERRUPTED, TERMINATED = 1, 2, 130, 143


class SIGTERM(BaseException):
    """As an exception it lets the run write a checkpoint, and Prefect send what it has queued."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ti-flows",
        description="Run simulations that are described in YAML job files.",
        epilog="Exit codes: 0 success, 1 a failed run, 2 a bad job or input. "
        "After a checkpoint: 75 out of time, 130 or 143 stopped.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (new, jobs, stores, plot, export):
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
    raise SIGTERM


def _show_messages() -> None:
    logger = logging.getLogger("ti_flows")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)


def _allow_any_text(*, may_restart: bool) -> None:
    """A job's name becomes a folder and is printed, whatever the locale."""
    if may_restart and sys.getfilesystemencoding() == "ascii":  # Only a new interpreter can change that.
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        if "utf8" not in sys._xoptions:
            os.execve(sys.executable, command, os.environ | {"PYTHONUTF8": "1"})
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def main(argv: Sequence[str] | None = None) -> int:
    _allow_any_text(may_restart=argv is None)
    arguments = _arguments(argv)
    if argv is None:
        del sys.argv[1:]  # A solver that parses its own command line must not see ours.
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
    except SIGTERM:
        return _report("Stopped by SIGTERM. The same command resumes.", TERMINATED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    finally:
        signal.signal(signal.SIGTERM, previous)
    return code


def _report(message: str, code: int) -> int:
    print(without_credentials(message), file=sys.stderr)
    return code

"""The commands that take job files."""

import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

from ti_flows import api
from ti_flows.job import Job
from ti_flows.job.model import step_limit
from ti_flows.job.schedule import check_schedule
from ti_flows.messages import JobError, counted, in_bytes
from ti_flows.results import Compiled


def register(commands: Any) -> None:
    def add(name: str, command: Callable[[Namespace], int], summary: str) -> ArgumentParser:
        parser: ArgumentParser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        parser.add_argument(
            "words", nargs="+", metavar="JOB", help="job files, then overrides such as params.alpha=0.1"
        )
        parser.set_defaults(command=command)
        return parser

    run = add("run", _run, "start, resume or extend jobs")
    run.add_argument("--local", action="store_true", help="run without Prefect")
    change = run.add_mutually_exclusive_group()
    change.add_argument("--overwrite", action="store_true", help="replace the store at the output")
    change.add_argument(
        "--accept-changes", action="store_true", help="go on from the checkpoint of a job that has changed"
    )
    run.add_argument("--workers", type=int, metavar="N", help="points to run at once (default: one for each GPU)")
    run.add_argument("--dask", metavar="ADDRESS", help="run on the Dask cluster whose scheduler is there")
    run.add_argument("--shard", default="1/1", metavar="I/N", help="run every Nth point of a sweep, from the Ith")
    run.add_argument("--max-time", metavar="TIME", help="checkpoint and exit with 75 within this time, such as 3h50m")
    check = add("check", _check, "validate and compile jobs, and show their dispatches, memory and points")
    check.add_argument("--resume", action="store_true", help="also run a few steps whole and resumed, and compare them")
    compile_ = add("compile", _compile, "save a job's kernels and graphs as a module")
    compile_.add_argument("-o", "--output", required=True, metavar="MODULE", help="a folder or a .tcm file")
    serve = add("serve", _serve, "deploy jobs and run their schedules, with the Prefect UI")
    serve.add_argument("--port", type=int, default=4200, help="for the server, if none is configured (default: 4200)")
    deploy = add("deploy", _deploy, "deploy jobs to a Prefect work pool")
    deploy.add_argument("--pool", required=True, metavar="NAME", help="made as a process pool if it does not exist")
    commands.add_parser("schema", help="print the JSON Schema of job files, for editors").set_defaults(command=_schema)


def _jobs(arguments: Namespace) -> list[Job]:
    """Overrides apply to every job."""
    overrides = [word for word in arguments.words if re.match(r"[\w.-]*\s*=", word) and not Path(word[:255]).is_file()]
    paths = [word for word in arguments.words if word not in overrides]
    if not paths:
        raise JobError("Name a job file.")
    return [api.load(path, overrides) for path in paths]


def _run(arguments: Namespace) -> int:
    deadline, jobs = api.deadline(arguments.max_time, "--max-time"), _jobs(arguments)
    from ti_flows import stages
    from ti_flows.batch.placement import Placement
    from ti_flows.batch.shards import Shard
    from ti_flows.launch import launch
    from ti_flows.progress import Bar
    from ti_flows.stepping import Stopped
    from ti_flows.stepping.stop import OUT_OF_TIME, StopRequest

    placement = Placement(arguments.workers, arguments.dask, Shard.parse(arguments.shard))
    stop = StopRequest(deadline=deadline)
    with api.public_errors(), Bar(jobs, placement.is_single(jobs)) as bar:
        options = stages.Options(
            overwrite=arguments.overwrite, accept_changes=arguments.accept_changes, progress=bar.show
        )
        try:
            results = launch(jobs, options, placement, stop, local=arguments.local)
        except Stopped as stopped:
            print(stopped, file=sys.stderr)
            return os.EX_TEMPFAIL if stop.reason in OUT_OF_TIME else 130
    print(*results, sep="\n")
    return 0 if all(result.ok for result in results) else 1


def _check(arguments: Namespace) -> int:
    print(*(_described(api.check(job, resume=arguments.resume)) for job in _jobs(arguments)), sep="\n\n")
    return 0


def _described(compiled: Compiled) -> str:
    job, phase = compiled.job, ""
    if not compiled.device:
        return "\n".join(
            filter(None, [f"{job.name} is valid, as far as can be told yet.", compiled.plan, compiled.resuming])
        )
    lines = [f"{job.name} is valid, and compiles for {compiled.device}."]
    for dispatch in compiled.dispatches:
        if dispatch.phase != phase:
            phase = dispatch.phase
            lines.append(f"step, {_how_long(job)}:" if phase == "step" else f"{phase}:")
        lines.append(f"{'  ' * (dispatch.depth + 1)}{dispatch}{'  (Python)' * dispatch.is_python}")
    lines.append(f"memory: {in_bytes(compiled.memory)}{' for the largest point' if job.sweep else ''}")
    lines.append(f"output: {job.output}")
    if job.ensemble:
        lines.append(f"ensemble: {job.ensemble.spelt('member')}")
    if job.sweep:
        lines.append(f"sweep, {counted(job.sweep.size, 'point')}:")
        lines += [f"  {job.with_values(point).label}" for point in job.sweep.points()]
    return "\n".join(filter(None, [*lines, compiled.plan, compiled.resuming]))


def _how_long(job: Job) -> str:
    if not (until := job.until):
        return counted(job.steps, "time")
    ends = [f"{job.clock} reaches {until.time}"] * (until.time is not None) + [f"{until.flag} is set"] * bool(
        until.flag
    )
    cap = "" if step_limit(job) is None else f", at most {counted(job.steps, 'time')}"
    return f"until {' or '.join(ends)}{cap}"


def _compile(arguments: Namespace) -> int:
    job, *others = _jobs(arguments)
    if others:
        raise JobError("A module holds one job. Name one job file.")
    from ti_flows import stages

    with api.public_errors():
        device = stages.save_module(job, Path(arguments.output).absolute())
    print(f"Saved {job.name} for {device} as {arguments.output}")
    return 0


def _deployable(arguments: Namespace, *, here: bool) -> list[tuple[Job, dict[str, Any]]]:
    from ti_flows.batch.apart import without_cuda_here
    from ti_flows.batch.checked import check_apart

    jobs = _jobs(arguments)
    check_apart(jobs)
    for index, job in enumerate(jobs):
        check_schedule(job)
        if job.name in [other.name for other in jobs[:index]]:
            raise job.where("name").error(f"another job is named '{job.name}', and one would replace the other.")
    return list(
        zip(
            jobs,
            without_cuda_here([each for job in jobs for each in job.family()], partial(_forms, jobs, here=here)),
            strict=True,
        )
    )


def _forms(jobs: list[Job], *, here: bool) -> list[dict[str, Any]]:
    from ti_flows import stages
    from ti_flows.batch.checked import check_job
    from ti_flows.job.form import form
    from ti_flows.pipelines.plan import check_stages

    def whole_params(job: Job) -> set[str]:
        checked = check_stages(job, here=here) if job.is_pipeline else check_job(job, here=here)
        return stages.whole_params(checked.built.job) if checked else set()

    return [form(job, whole_params(job)) for job in jobs]


def _serve(arguments: Namespace) -> int:
    if not 0 <= arguments.port <= 65535:
        raise JobError(f"--port must be from 0 to 65535, not {arguments.port}.")
    with api.public_errors():
        jobs = _deployable(arguments, here=True)
        from ti_flows.orchestration.serving import serve

        serve(jobs, arguments.port)
    return 0


def _deploy(arguments: Namespace) -> int:
    if not re.fullmatch(r"(?!prefect)\w[\w .-]*", arguments.pool, re.IGNORECASE):
        raise JobError("A pool's name has letters, digits, spaces and _ . - and does not start with 'prefect'.")
    with api.public_errors():
        jobs = _deployable(arguments, here=False)
        from ti_flows.orchestration.deployments import deploy

        deploy(jobs, arguments.pool)
    return 0


def _schema(_: Namespace) -> int:
    print(resources.files("ti_flows.job").joinpath("schema.json").read_text(), end="")
    return 0

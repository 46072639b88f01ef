"""The commands about one application, from `status` and `logs` to `kill`."""

import time

from am_client import ApplicationId, Client, NeedsTreadle
from treadle.cli.shared.cells import brief, elapsed, outcome, when
from treadle.cli.shared.output import WholeLines
from treadle.cli.shared.parsing import Args, Parser, checked, whole
from treadle.cli.shared.terminal import Column, note, print_json, print_table, safe, safe_lines
from yarn_common.base.units import format_duration, parse_duration
from yarn_common.documents.codec import unstructure
from yarn_common.errors import TreadleError, Unreachable, did_you_mean
from yarn_common.model.explain import counted, explain, explain_deadlock, explain_victim, listed
from yarn_common.model.records import FinalStatus
from yarn_common.model.reports import ApplicationReport, ContainerReport, Preemption

TIMED_OUT = 124  # As timeout(1) has it.
_FIRST_ANSWER = 30.0
_MAX_PREEMPTIONS = 10

_CONTAINERS = [
    Column("CONTAINER", lambda container: container.id, 3),
    Column("ASK", lambda container: container.ask, free_text=True),
    Column("NODE", lambda container: container.node),
    Column("STATE", lambda container: container.state),
    Column("SIZE", lambda container: brief(container.resources), 4),
    Column("TIME", lambda container: elapsed(container.grant_time, container.finish_time), 1),
    Column("EXIT", lambda container: container.exit_status),
]
_DIAGNOSTICS = Column("DIAGNOSTICS", lambda c: c.diagnostics.strip().partition("\n")[0], 2, free_text=True)


def _add_application(parser: Parser, nargs: str | None = None) -> None:
    parser.add_argument(
        "app",
        type=checked(ApplicationId.parse),
        nargs=nargs,
        metavar="APP",
        help="an id from `submit` or `apps`",
    )
    parser.add_conf()


def add_status(parser: Parser) -> None:
    _add_application(parser)
    parser.add_json("print JSON, with the containers under `container-reports`")
    parser.calls(status, "treadle status application_1700000000000_0001\ntreadle status $app --json")


def status(args: Args) -> None:
    with Client(args.conf) as client:
        report = client.application(args.app)
        try:
            containers = client.containers(args.app)
        except NeedsTreadle:
            containers = []
    if args.json:
        print_json({**unstructure(report), "container-reports": unstructure(containers)})
    else:
        _print_status(report, containers)


def _print_status(report: ApplicationReport, containers: list[ContainerReport]) -> None:
    is_live = not report.state.is_final
    facts = {
        "Application": report.id,
        "Name": report.name,
        "User": report.user,
        "Queue": report.queue,
        "Class": report.class_,
        "Priority": report.priority or None,
        "Parent": report.parent,
        "State": outcome(report),
        "Exit code": report.exit_code,
        "Attempt": report.attempt if report.attempt > 1 else None,
        "Progress": f"{report.progress:.0%}" if is_live else None,
        "Using": f"{report.used} in {counted(report.containers, 'container')}" if report.containers else None,
        "Submitted": when(report.submit_time),
        "Started": when(report.start_time),
        "Finished": when(report.finish_time),
        "Expires": when(report.expiry_time) if is_live else None,
        "Address": None if report.tracking_url == "N/A" else report.tracking_url,
    }
    for label, value in facts.items():
        if value is not None and value != "":
            print(f"{label + ':':13}{safe(value)}")
    if report.diagnostics.strip():
        print(f"{'Diagnostics:':13}" + safe_lines(report.diagnostics.strip()).replace("\n", "\n" + " " * 13))
    if containers:
        print()
        print_table(_CONTAINERS + [_DIAGNOSTICS] * any(c.diagnostics for c in containers), containers)


def add_wait(parser: Parser) -> None:
    parser.description = (
        "Wait for an application to end, also across a restart of the RM.\n\n"
        "Exits 0 if it succeeded, else with its only task's exit code, or 1."
    )
    _add_application(parser)
    parser.add_argument(
        "--timeout",
        type=checked(parse_duration),
        metavar="TIME",
        help=f"exit {TIMED_OUT} if it has not ended by then, and leave it running",
    )
    parser.add_json("print its last report as JSON")
    parser.calls(wait, "treadle wait $(treadle submit job.yaml)\ntreadle wait $app --timeout 10m")


def wait(args: Args) -> int:
    with Client(args.conf) as client:
        report = _wait(client, args.app, args.timeout)
    if args.json:
        print_json(report)
    if not report.state.is_final:
        note(f"{report.id} is still {report.state}.")
        return TIMED_OUT
    if report.final_status is FinalStatus.SUCCEEDED:
        return 0
    note(f"{report.id} {outcome(report)}. {report.diagnostics}".strip())
    return report.exit_code if report.exit_code and 0 < report.exit_code < 256 else 1


def _wait(client: Client, application: ApplicationId, timeout: float | None) -> ApplicationReport:
    """Waits as `Client.wait` does, and also a little for an RM that is away from the start."""
    began, has_said = time.monotonic(), False
    patience = _FIRST_ANSWER if timeout is None else min(timeout, _FIRST_ANSWER)
    while True:
        try:
            left = None if timeout is None else max(0.0, began + timeout - time.monotonic())
            return client.wait(application, left)
        except Unreachable:
            if time.monotonic() - began >= patience:
                raise
            if not has_said:
                note(f"The RM does not answer. Trying for {format_duration(patience)}, in case it is restarting.")
                has_said = True
            time.sleep(0.2)


def add_logs(parser: Parser) -> None:
    parser.description = (
        "Print the output of an application's containers: their standard output on\n"
        "standard output, and their other logs on standard error."
    )
    _add_application(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the application ends")
    parser.add_argument("--task", help="only this task (web.0), these tasks (web), or this container")
    parser.calls(logs, "treadle logs $app --follow\ntreadle logs $app --task task.3 2>&1 | less")


def logs(args: Args) -> None:
    seen: set[str] = set()
    with Client(args.conf) as client, WholeLines() as lines:
        for chunk in client.logs(args.app, args.follow):
            names = (chunk.task, chunk.task.rpartition(".")[0], str(chunk.container))
            if args.task:
                seen.update(filter(None, names))
            if not args.task or args.task in names:
                lines.write(chunk)
    if args.task and args.task not in seen:
        tasks = [name for name in seen if not name.startswith("container_")]
        note(f"There is no output from {args.task!r}." + did_you_mean(args.task, tasks))


def add_outputs(parser: Parser) -> None:
    parser.description = (
        "Bring back what the tasks of a job named with --output, as DIR/TASK/PATH, and\n"
        "print the files' names. Outputs last as long as logs do."
    )
    _add_application(parser)
    parser.add_argument("--into", metavar="DIR", help="where they go (default: a folder named after the application)")
    parser.calls(outputs, "treadle wait $app && treadle outputs $app --into results")


def outputs(args: Args) -> int:
    with Client(args.conf) as client:
        written = client.outputs(args.app, args.into or str(args.app))
    for path in written:
        print(safe(path))
    if not written:
        note(f"{args.app} has no outputs: it named none, no task has ended yet, or they expired with the logs.")
    return 0 if written else 1


def add_address(parser: Parser) -> None:
    parser.description = "Print the address that an application's AM has published, as soon as it has."
    parser.add_argument(
        "app", type=checked(ApplicationId.parse), nargs="?", metavar="APP", help="in a task, by default its own"
    )
    parser.add_conf()
    parser.add_argument(
        "--timeout", type=checked(parse_duration), metavar="TIME", help=f"exit {TIMED_OUT} if there is none by then"
    )
    parser.calls(address, 'treadle address $app --timeout 2m\ndask worker "$(treadle address)"')


def address(args: Args) -> int:
    with Client(args.conf) as client:
        found = client.address(args.app, args.timeout)
    if found is None:
        note("Its AM has published no address yet, or you may not view the application.")
        return TIMED_OUT
    print(safe(found))
    return 0


def add_kill(parser: Parser) -> None:
    parser.description = "Kill applications. One that has already ended is left as it is."
    _add_application(parser, "+")
    parser.calls(kill, "treadle kill application_1700000000000_0001\ntreadle kill $first $second")


def kill(args: Args) -> int:
    status = 0
    with Client(args.conf) as client:
        for application in args.app:
            try:
                client.kill(application)
                print(f"{application} {outcome(client.application(application))}")
            except TreadleError as error:
                note(str(error))
                status = 1
    return status


def add_why(parser: Parser) -> None:
    parser.description = (
        "Say what an application is waiting for and what stands in the way, whom it\n"
        "preempts or why it cannot, and who has taken its room."
    )
    _add_application(parser)
    parser.add_json()
    parser.calls(why, "treadle why application_1700000000000_0001\ntreadle why $app --json")


def why(args: Args) -> None:
    with Client(args.conf) as client:
        answer = client.why(args.app)
        if args.json:
            print_json(answer)
            return
        containers = client.containers(args.app) if answer.preemptions else []
    suspended = [container.node for container in containers if container.state == "suspended"]
    idle = "" if answer.pending or suspended or answer.state.is_final else ", and is not waiting for any container"
    lines = [f"{answer.application} is {answer.state}{idle}. {answer.diagnostics}".strip()]
    if suspended:
        nodes = listed(sorted(set(suspended)))
        lines.append(
            f"It has {counted(len(suspended), 'suspended container')}, to resume when vcores are free on {nodes}."
        )
    lines += map(explain, answer.pending)
    if answer.deadlock:
        lines.append(explain_deadlock(answer.deadlock))
    if earlier := len(answer.preemptions[:-_MAX_PREEMPTIONS]):
        lines.append(f"`treadle preemptions {args.app}` lists {counted(earlier, 'earlier preemption')}.")
    lines += [_recount(each, args.app) for each in answer.preemptions[-_MAX_PREEMPTIONS:]]
    print(safe_lines("\n".join(lines)))


def _recount(preemption: Preemption, application: ApplicationId) -> str:
    victim = preemption.victim
    whose = "its" if preemption.container.application == application else f"{victim.application}'s"
    what = f"{whose} {victim.ask} on {victim.node} ({preemption.container})"
    return f"{elapsed(preemption.time, None)} ago, {what}: {explain_victim(victim)}"


def add_move(parser: Parser) -> None:
    parser.description = "Move an application to another queue. Its containers keep running, and count there."
    _add_application(parser)
    parser.add_argument("queue", metavar="QUEUE", help="a leaf queue")
    parser.calls(move, "treadle move $app prod")


def move(args: Args) -> None:
    with Client(args.conf) as client:
        client.move(args.app, args.queue)
        print(f"{args.app} is in queue {safe(client.application(args.app).queue)}.")


def add_priority(parser: Parser) -> None:
    parser.description = (
        "Change an application's priority. Within its queue and class, higher is served\n"
        "first. Unlike a class, a priority preempts nothing."
    )
    _add_application(parser)
    parser.add_argument("priority", type=whole(), metavar="N", help="the RM caps it at its maximum")
    parser.calls(priority, "treadle priority $app 5")


def priority(args: Args) -> None:
    with Client(args.conf) as client:
        granted = client.set_priority(args.app, args.priority)
    print(f"{args.app} has priority {granted}.")
    if granted != args.priority:
        note(f"It did not get {args.priority}: it has ended, or that is above max-application-priority.")

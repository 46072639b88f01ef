"""Runs a command on three different nodes, and prints what each one said."""

from am_client import Ask, Exited, ExitReason, Granted, start_master

with start_master("hello") as am:
    apart = "node" if am.is_treadle else None  # Hadoop's RM has no such key.
    am.request(Ask(count=3, resources={"memory": "128MiB"}, anti_affinity=apart))
    for event in am:
        match event:
            case Granted(container=container):
                am.launch(container, "echo hello from $TREADLE_NODE; sleep 1")
            case Exited(container=container, reason=ExitReason.SUCCEEDED):
                print(am.read_log(container).decode(), end="")
            case Exited(request=request, reason=ExitReason.LOST | ExitReason.PREEMPTED):
                am.ask_again(request)
            case Exited(diagnostics=why):
                raise SystemExit(why)

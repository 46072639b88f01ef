"""Slurm and munge as the distribution installs them, with a configuration and sockets of their own."""

import contextlib
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.benchmarks import namespace
from tools.benchmarks.processes import Daemon, Failed, Unavailable, free_ports, run, wait_until
from tools.benchmarks.systems import SLOTS

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged")
PROFILES = {
    "default": {},
    "tuned": {
        "SchedulerType": "sched/builtin",
        "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0",
        "MinJobAge": 10,
        "SlurmctldDebug": "error",
        "SlurmdDebug": "error",
    },
}


class Slurm:
    name = "slurm"
    cluster_profiles = tuple(PROFILES)

    def __init__(self) -> None:
        if not all(map(shutil.which, PROGRAMS)):
            raise Unavailable("It needs Debian's slurmctld, slurmd, slurm-client and munge.")
        if os.geteuid():
            raise Unavailable("It needs root.")

    def version(self) -> str:
        return f"Slurm {run(['slurmctld', '-V']).split()[-1]}"

    @contextlib.contextmanager
    def cluster(self, profile: str, folder: Path) -> Iterator["_Cluster"]:
        if not namespace.is_private():
            raise Failed("Slurm is run only in a network namespace, and none could be made. Is `ip` installed?")
        with contextlib.ExitStack() as stack:
            # munged insists that everyone can reach its socket.
            public = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="munge-", dir="/tmp")))
            public.chmod(0o755)
            run(["mungekey", "--create", f"--keyfile={public}/key"])
            files = [f"--{name}-file={public}/{name}" for name in ("key", "pid", "seed")]
            munge = stack.enter_context(
                Daemon(["munged", "--foreground", f"--socket={public}/socket", *files], folder / "munged.log")
            )
            munge.await_serving((public / "socket").exists)
            cluster = _Cluster(folder)
            port = _configure(profile, folder, public / "socket")
            controller = stack.enter_context(Daemon(["slurmctld", "-D", "-c"], folder / "rm.log", cluster.env))
            controller.await_serving(lambda: _is_listening(port) and cluster.node_state())
            node = stack.enter_context(Daemon(["slurmd", "-D", "-N", "n1"], folder / "nm.log", cluster.env))
            node.await_serving(lambda: cluster.node_state() == "idle")
            cluster.daemons = {"rm": controller, "nm": node}
            stack.callback(cluster.cancel_all)  # A running job's slurmstepd is no child of slurmd.
            yield cluster


class _Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self.daemons: dict[str, Daemon] = {}

    def run_tasks(self, count: int) -> None:
        before = self._completed()
        self._batch("true", f"--array=1-{count}")
        self._drain()
        if (completed := self._completed() - before) != count:
            raise Failed(f"Slurm completed {completed} tasks of {count}.")

    def submit(self, script: str) -> None:
        self._batch(script)
        self._drain()

    def run_attached(self) -> None:
        self._run("srun", "true")

    def fill(self) -> None:
        """With new jobs, since one that was requeued is held back for two minutes."""
        self._run("scancel", "--partition=low", "--state=pending")
        self._batch("exec sleep 600", f"--array=1-{SLOTS - self._jobs('--states=running')}")
        wait_until(lambda: self._jobs("--states=running") == SLOTS, "the low jobs", pause=0.1)

    def run_urgent(self, script: str) -> None:
        self._batch(script, "--partition=high")
        self._drain("--partition=high")

    def cancel_all(self) -> None:
        self._run("scancel", "--me")
        self._drain()

    def node_state(self) -> str:
        return self._run("sinfo", "--noheader", "--partition=low", "--format=%t").strip()

    def _batch(self, script: str, *options: str) -> None:
        self._run("sbatch", "--output=/dev/null", *options, "--wrap", script)

    def _jobs(self, *options: str) -> int:
        return len(self._run("squeue", "--noheader", *options).splitlines())

    def _drain(self, *options: str) -> None:
        wait_until(lambda: not self._jobs(*options), "Slurm's queue to empty", patience=900, pause=0.1)

    def _completed(self) -> int:
        return next(int(line.split()[-1]) for line in self._run("sdiag").splitlines() if "Jobs completed" in line)

    def _run(self, *command: str) -> str:
        return run(command, self.env, self.folder)


def _is_listening(port: int) -> bool:
    """Slurm's commands would sleep for a second on finding that it is not."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _configure(profile: str, folder: Path, munge: Path) -> int:
    host = os.uname().nodename.partition(".")[0]
    controller, node = free_ports(2)
    settings = {
        "ClusterName": "benchmark",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": controller,
        "SlurmdPort": node,
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "SlurmUser": "root",
        "AuthInfo": f"socket={munge}",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "spool",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "MailProg": "/bin/true",
        "ProctrackType": "proctrack/pgid",
        "TaskPlugin": "task/none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",  # The node claims more CPUs than it has.
        "ReturnToService": 2,
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        **PROFILES[profile],
    }
    lines = [
        *(f"{name}={value}" for name, value in settings.items()),
        f"NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs={SLOTS} RealMemory=1000",
        "PartitionName=low Nodes=n1 Default=YES PriorityTier=1",
        "PartitionName=high Nodes=n1 PriorityTier=10 PreemptMode=OFF",
    ]
    for name in ("state", "spool"):
        (folder / name).mkdir()
    (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
    # Without a version here, slurmd looks for a cgroup mount that it is not going to use.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n")
    return controller

"""Makes a job behave as a command of its caller's would, on the cluster that `treadle run` starts by itself.

A task starts in the caller's folder. If it needs a file that is not there under the same name, it gets a working folder
with links to the caller's files. Several tasks with outputs, archives or files from elsewhere share nothing: each has a
working folder as on any cluster.
"""

import glob
import os
import re
from collections.abc import Collection

import attrs

from am_client import Job, Task
from am_client.staging.names import relative_path
from am_client.staging.sources import is_url, venv_in_place
from yarn_common.config.values.paths import ADDRESS_VARIABLES, CONF_VARIABLES
from yarn_common.model.launch import NO_LIMITS_VARIABLE
from yarn_common.model.shipped import CALLERS_FOLDER_VARIABLE
from yarn_common.model.task_variables import ANY_THREADS_VARIABLE

# A job that a task submits belongs on the task's cluster, not on the caller's. Each task has its own TMPDIR.
_NOT_INHERITED = (
    *CONF_VARIABLES,
    *ADDRESS_VARIABLES,
    "TREADLE_WEB",
    "TMPDIR",
    NO_LIMITS_VARIABLE,
    CALLERS_FOLDER_VARIABLE,
)


def as_the_caller(job: Job, with_memory: Collection[str], with_vcores: Collection[str], into: str | None) -> Job:
    """Gives a job's tasks the caller's folder and environment.

    Only those named in `with_memory` are held to their memory, and only those in `with_vcores` have their threads
    bounded.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    is_single = sum(task.count for task in job.tasks.values()) == 1

    def moved(name: str, task: Task) -> Task:
        bounded = {NO_LIMITS_VARIABLE: with_memory, ANY_THREADS_VARIABLE: with_vcores}
        env = {**inherited, **{waiver: "1" for waiver, tasks in bounded.items() if name not in tasks}, **task.env}
        chdir, outputs = task.chdir, task.outputs
        is_outside = chdir is not None and os.path.normpath(chdir).partition("/")[0] in ("", "..")
        is_all_inside = not task.archives and all(map(_is_inside, task.files))
        if is_outside or (is_all_inside and all(_is_here(source, task) for source in task.files)):
            if is_single or is_outside or not outputs:
                chdir = os.path.abspath(chdir or ".")
            if is_single and chdir == os.path.abspath(into or "."):
                outputs = ()  # They are there already.
        elif is_single or (is_all_inside and not outputs):
            env[CALLERS_FOLDER_VARIABLE] = os.getcwdb().hex()
        return attrs.evolve(task, env=env, chdir=chdir, venv=task.venv and venv_in_place(task.venv), outputs=outputs)

    return attrs.evolve(job, tasks={name: moved(name, task) for name, task in job.tasks.items()})


def missing_outputs(given: Job, moved: Job) -> list[str]:
    """Returns the outputs that a task was to leave in the caller's folder, where no node looks, and did not."""
    return [
        output
        for name, task in given.tasks.items()
        if not moved.tasks[name].outputs
        for output in task.outputs
        if not os.path.lexists(os.path.join(folder := moved.tasks[name].chdir or ".", output))
        and not any(glob.iglob(output, root_dir=folder, recursive=True))
    ]


def _is_inside(source: str) -> bool:
    """Whether a file lies in the caller's folder, and is given no other name with `#`."""
    if is_url(source) or not os.path.exists(source):
        return False
    return _is_same(source, relative_path(source) or os.path.basename(os.path.abspath(source)))


def _is_here(source: str, task: Task) -> bool:
    """Whether a task would find a file that lies inside the caller's folder by the name that it uses.

    On a node, `data/a.csv` is also `a.csv`. A task is taken to need that name too, unless its command line has the path
    and not the base name alone.
    """
    base_name, path = os.path.basename(os.path.abspath(source)), relative_path(source)
    if _is_same(source, base_name):
        return True
    if not path:
        return False
    words = " ".join([task.chdir or "", *([task.command] if isinstance(task.command, str) else task.command)])
    return (path == "." or _mentions(words, path)) and not _mentions(words, base_name)


def _mentions(words: str, path: str) -> bool:
    return bool(re.search(rf"(?<![\w./-])(\./)?{re.escape(path)}(?![\w.-])", words))


def _is_same(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False

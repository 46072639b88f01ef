"""Makes a job behave as a command of its caller's would, on the cluster that `treadle run` starts by itself.

A task starts in the caller's folder. It cannot if it needs a file that is not there under the same name, or if it is
one of several with outputs. It then gets a working folder with links to the caller's files.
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
from yarn_common.model.shipped import CALLERS_FOLDER_VARIABLE, CallersFolder

# A job that a task submits belongs on the task's cluster, not on the caller's.
_NOT_INHERITED = (*CONF_VARIABLES, *ADDRESS_VARIABLES, "TREADLE_WEB", NO_LIMITS_VARIABLE, CALLERS_FOLDER_VARIABLE)


def as_the_caller(job: Job, sized: Collection[str], into: str | None) -> Job:
    """Gives a job's tasks the caller's folder and environment. Only those named in `sized` are held to their memory."""
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    is_single = sum(task.count for task in job.tasks.values()) == 1

    def moved(name: str, task: Task) -> Task:
        env = {**inherited, **({} if name in sized else {NO_LIMITS_VARIABLE: "1"}), **task.env}
        chdir, outputs = task.chdir, task.outputs
        is_outside = chdir is not None and os.path.normpath(chdir).partition("/")[0] in ("", "..")
        if outputs and not is_single:  # In one folder, they would write over each other's.
            origin, chdir = (os.path.abspath(chdir or "."), None) if is_outside else (os.getcwd(), chdir)
            private = tuple(os.path.normpath(os.path.join(glob.escape(chdir or "."), each)) for each in outputs)
            env[CALLERS_FOLDER_VARIABLE] = CallersFolder(origin, private).text
        elif is_outside or (not task.archives and all(_is_here(source, task) for source in task.files)):
            chdir = os.path.abspath(chdir or ".")
            outputs = () if chdir == os.path.abspath(into or ".") else outputs  # They are there already.
        else:
            env[CALLERS_FOLDER_VARIABLE] = CallersFolder(os.getcwd()).text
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


def _is_here(source: str, task: Task) -> bool:
    """Whether a task would find one of its files in the caller's folder, by the name that it uses.

    On a node, `data/a.csv` is also `a.csv`. A task is taken to need that name too, unless its command line has the path
    and not the base name alone.
    """
    if is_url(source) or not os.path.exists(source):  # The second is so with a #NAME.
        return False
    base_name, path = os.path.basename(os.path.abspath(source)), relative_path(source)
    if _is_same(source, base_name):
        return True
    if not path or not _is_same(source, path):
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

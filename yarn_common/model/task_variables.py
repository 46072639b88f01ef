"""The variables that tell a task what it is. The library sets them, so a task has them on any NM."""

from collections.abc import Collection

from yarn_common.model.records import Container

APP_VARIABLE, VCORES_VARIABLE, MEMORY_VARIABLE = "TREADLE_APP", "TREADLE_VCORES", "TREADLE_MEMORY"
# A task whose job sets this is not told how many threads to use. It is not passed on.
ANY_THREADS_VARIABLE = "TREADLE_ANY_THREADS"
_OPENMP_THREADS = "OMP_NUM_THREADS"
_THREADS = (_OPENMP_THREADS, "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS")


def describe_task(container: Container) -> dict[str, str]:
    """Returns the variables with a container's application and its size. The memory is in MiB."""
    return {
        APP_VARIABLE: str(container.id.application),
        VCORES_VARIABLE: str(container.resources.vcores),
        MEMORY_VARIABLE: str(container.resources.memory_mib),
    }


def task_defaults(container: Container | None, given: Collection[str]) -> dict[str, str]:
    """Returns the variables that a task gets unless its job sets them. `given` names those that the job does set."""
    defaults = {"PYTHONUNBUFFERED": "1"}
    # Each library goes by OpenMP's variable only if its own is unset, so the others would overrule the job's choice.
    if container and ANY_THREADS_VARIABLE not in given and _OPENMP_THREADS not in given:
        defaults |= dict.fromkeys(_THREADS, str(max(1, container.resources.vcores)))
    return defaults

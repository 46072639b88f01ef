"""Has a launch pack its own outputs on a node that does not take them: Hadoop's NM, and that of release 0.1.0.

The text is for any POSIX shell, so that a launch with outputs can be portable.
"""

import shlex
from collections.abc import Sequence

from yarn_common.model.launch import OUTPUTS_VARIABLE
from yarn_common.model.outputs import ARCHIVE_NAME, PARTIAL_ARCHIVE_NAME

_NODES_OWN = "container_tokens|default_container_executor*.sh|launch_container.sh|tmp"  # No wildcard matches these.

# For bash, which has `**`. It prints the names for tar, and `find` passes over links that lead nowhere or in a circle.
_LIST = (
    "IFS=; shopt -s globstar; for pattern do "
    'if [ -e "$pattern" ]; then set -- "$pattern"; else set -- $pattern; fi; for path do '
    f'case $path in "$pattern") ;; {_NODES_OWN}) continue;; esac; '
    'if [ -e "$path" ]; then command -p find -L "./$path" -type f -print0 -o -type d -print0 2>/dev/null; '
    'elif [ "$path" = "$pattern" ]; then echo "$path does not exist." >&2; fi; done; done; exit 0'
)
# Any variable may be the task's, so this keeps the log folder in $1, the command's status in $2 and complaints in $3.
# TERM goes to all of a container's processes, and the shell must outlast them. Each holds the lock with its stdout.
_PACK = (
    'trap "treadle_stopped=1" TERM INT HUP QUIT; '
    '(exec >>"$1/stdout"; command -p flock -s 1 2>/dev/null || :; treadle_run); set -- "$1" $?; '
    '[ -z "$treadle_stopped" ] || command -p flock "$1/stdout" true 2>/dev/null; unset TAR_OPTIONS; '
    'set -- "$@" "$(exec 2>&1; {list} | '
    f'command -p tar -chf "$1/{PARTIAL_ARCHIVE_NAME}" --no-recursion --null -T - || echo "Its status is $?.")"; '
    f'command -p mv "$1/{PARTIAL_ARCHIVE_NAME}" "$1/{ARCHIVE_NAME}"; '
    '[ $2 = 0 ] && [ -n "$3" ] || exit $2; '
    'echo "treadle: the command succeeded, but its outputs cannot be collected. $3" >&2; exit 1'
)


def with_outputs(run: str, paths: Sequence[str]) -> str:
    """Returns shell text that runs `run`, which starts with `exec`, and then packs the outputs unless the node will."""
    pack = _PACK.format(list=shlex.join(["/bin/bash", "--norc", "-c", _LIST, "bash", *paths]))
    function = f"treadle_run() {{ unset {OUTPUTS_VARIABLE}; {run}; }}"
    return f'{function}; [ -n "${OUTPUTS_VARIABLE}" ] || treadle_run; {pack}'

import os
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from am_client import Ask, Exited, Granted, TreadleError
from am_client.staging.command import launch_context
from tests.am_client.support import SMALL, take
from yarn_common.base.ids import Address, ApplicationId, AttemptId, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.model.asks import AskKey
from yarn_common.model.launch import STREAMS_VARIABLE
from yarn_common.model.records import Container

PIECES = [
    *"'\"\\$`!{}<>\n\r\t *?~#;&|=-%\x01\x7fé😀", "{{", "}}", "<CPS>", "<LOG_DIR>", "<ADD_OPENS>", "$HOME", "$(echo x)",
    "\\\n", "\udcff", "\udc81", "a", "$'",
]  # fmt: skip
NAMES = [
    "A", "b_2", "a.b", "a b", "-x", "1", "BASH_FUNC_f%%", "é", "{{", "PATH", "HOME", "USER", "UID", "PS1", "IFS", "_",
    "SHLVL", "OLDPWD", "RANDOM", "SHELLOPTS", "BASH_ENV", "LC_ALL", "OPTIND", "TREADLE_ALIAS_0", "SHELL", "TERM",
]  # fmt: skip
texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.binary(max_size=8).map(
    lambda data: os.fsdecode(data.replace(b"\0", b""))
)
arguments = st.lists(texts, max_size=5)
variables = st.dictionaries(st.sampled_from(NAMES), texts, max_size=5)


def run_as_hadoop_would(context, folder):
    def expand(text):
        for placeholder, value in [("<LOG_DIR>", str(folder)), ("<CPS>", ":"), ("<ADD_OPENS>", ""), ("{{", "$")]:
            text = text.replace(placeholder, value)
        return text.replace("}}", "")

    lines = ["set -o pipefail -e"]
    lines += [f'export {name}="{expand(value)}"' for name, value in context.environment.items()]
    lines.append(f'exec /bin/bash -c "{expand(" ".join(context.commands))}"')
    (folder / "launch.sh").write_text("\n".join(lines), "ascii")
    (folder / "stdout").write_bytes(b"")
    env = {"LOG_DIRS": f"{folder},/another/disk", "PATH": os.defpath}
    subprocess.run(["/bin/bash", "launch.sh"], cwd=folder, env=env, stdin=subprocess.DEVNULL, check=True)
    return (folder / "stdout").read_bytes()


def check_arguments(run, args):
    assert run(["/usr/bin/printf", "%s\\0", "first", *args], {}).split(b"\0")[1:-1] == list(map(os.fsencode, args))


def check_variables(run, env):
    found = dict(entry.split(b"=", 1) for entry in run(["/usr/bin/env", "-0"], env).split(b"\0")[:-1])
    assert {name: found.get(os.fsencode(name)) for name in env} == {n: os.fsencode(v) for n, v in env.items()}


@settings(max_examples=150)
@given(arguments, variables)
@example(["", "".join(PIECES), '{"a":{"b":1}}', "{{{", "<<CPS>>"], dict.fromkeys(NAMES, "".join(PIECES)))
def test_text_survives_hadoops_launch_script(tmp_path_factory, args, env):
    folder = tmp_path_factory.getbasetemp() / "it's a $folder"
    folder.mkdir(exist_ok=True)

    def run(command, env):
        return run_as_hadoop_would(launch_context(command, env, {}), folder)

    check_arguments(run, args)
    check_variables(run, env)


def test_text_survives_a_real_node(client):
    with client.master() as am:

        def run(command, env):
            am.request(Ask(resources=SMALL))
            am.launch(take(am, Granted).container, command, env=env)
            exited = take(am, Exited)
            assert exited.exit_status == 0, exited.diagnostics
            return am.read_log(exited.container)

        @settings(max_examples=20)
        @given(arguments, variables)
        @example(["", "".join(PIECES), "é" * 50_000], dict.fromkeys(NAMES, "".join(PIECES)))
        def check(args, env):
            check_arguments(run, args)
            check_variables(run, env)

        check()


@pytest.mark.parametrize("name", ["a=b", "-v", "if"])
@pytest.mark.parametrize("env", [{}, {"a.b": "c"}])
def test_a_program_may_have_any_name(tmp_path, name, env):
    folder = tmp_path / "-odd $folder"
    folder.mkdir()
    (folder / name).write_text('#!/bin/sh\necho "${PWD##*/}"')
    (folder / name).chmod(0o755)
    command = [name] if env else [f"./{name}"]
    context = launch_context(command, env and {**env, "PATH": f"{folder}:{os.defpath}"}, {}, folder.name)
    assert run_as_hadoop_would(context, tmp_path) == b"-odd $folder\n"


@pytest.mark.parametrize(
    ("command", "env", "complaint"),
    [([], {}, "empty"), (["a\0"], {}, "NUL"), (["x" * 200_000], {}, "the most is"), (["\ud800"], {}, "not a character"),
     (["a"], {"A=B": ""}, "cannot be a variable's name"), (["a"], {"A": "x" * 200_000}, "variable 'A' takes")],
    ids=range(6),
)  # fmt: skip
def test_what_no_process_can_be_given_is_refused(command, env, complaint):
    with pytest.raises(TreadleError, match=complaint):
        launch_context(command, env, {})


def test_text_from_a_file_is_sent_as_utf8_in_a_bare_c_locale():
    program = "from am_client.staging.command import _to_bytes; print(_to_bytes('Zo\\xeb', 'it'))"
    bare = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert subprocess.check_output([sys.executable, "-c", program], env=bare, text=True) == "b'Zo\\xc3\\xab'\n"


@settings(max_examples=25, derandomize=True)
@given(st.sampled_from(["#!/bin/cat", "#! /usr/bin/env cat ", "#!/bin/cat --\r"]), texts)
@example("#!/bin/cat", "".join(PIECES))
def test_a_command_with_an_interpreter_reaches_it_unchanged(tmp_path_factory, first_line, text):
    program = f"{first_line}\n{text}"
    context = launch_context(program, {}, {}, "/")
    assert run_as_hadoop_would(context, tmp_path_factory.mktemp("it's")) == os.fsencode(program)


def test_an_empty_interpreter_line_is_refused():
    with pytest.raises(TreadleError, match="Name an interpreter"):
        launch_context("#!\necho", {}, {})


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, "1 3 3"),
        ({"PYTHONUNBUFFERED": "", "MKL_NUM_THREADS": "8", "TREADLE_VCORES": "inherited"}, "3 8"),
        ({"OMP_NUM_THREADS": "8"}, "1 8"),  # MKL then goes by that.
    ],
)
def test_a_task_has_its_variables_on_hadoops_nm_unless_its_job_sets_them(tmp_path, env, expected):
    attempt = AttemptId(ApplicationId(7, 1), 1)
    container = Container(ContainerId(attempt, 2), "n1", Address("n1", 1), Resources(512, 3), AskKey(0, 0), None)
    names = "TREADLE_APP TREADLE_VCORES TREADLE_MEMORY PYTHONUNBUFFERED OMP_NUM_THREADS MKL_NUM_THREADS"
    command = f"echo ${names.replace(' ', ' $')} ${STREAMS_VARIABLE}"
    printed = run_as_hadoop_would(launch_context(command, env, {}, container=container), tmp_path)
    assert printed.decode() == f"{attempt.application} 3 512 {expected}\n"

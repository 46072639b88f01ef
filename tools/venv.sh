# Sourced by the scripts beside it. `prepare_venv EXTRAS` leaves this checkout installed in .venv.

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
venv=$root/.venv

find_python() {
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            return 0
        fi
    done
    echo "Treadle needs Python 3.11 or later. Install one, or name it in PYTHON." >&2
    exit 1
}

prepare_venv() {
    # The stamp is a copy of setup.cfg, so a change of dependencies installs again.
    stamp=$venv/.installed${1:+-$1}
    cmp -s "$root/setup.cfg" "$stamp" && return 0
    (
        # Two first uses at once would otherwise install over each other.
        if command -v flock >/dev/null; then flock 9; fi
        cmp -s "$root/setup.cfg" "$stamp" && exit 0
        if [ -x "$venv/bin/pip" ]; then
            echo "Updating $venv ..." >&2
        else
            echo "Creating $venv (first use only) ..." >&2
            find_python
            "$python" -m venv "$venv" >&2 || exit 1
        fi
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
            --editable "$root${1:+[$1]}" >&2 </dev/null || exit 1
        cp "$root/setup.cfg" "$stamp"
        cp "$root/setup.cfg" "$venv/.installed"
    ) 9<"$root/setup.cfg"
}

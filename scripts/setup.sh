# Sourced by the other scripts: changes to the repository root and activates a virtual environment
# with the package, its development tools and a CPU OpenCL driver. Needs Python 3.11 or later.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

create_environment() {
    local python
    for python in ${PYTHON:+"$PYTHON"} python3 python3.{14,13,12,11} python; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            if "$python" -c 'import ensurepip' 2>/dev/null; then
                "$python" -m venv --clear .venv
            elif "$python" -m pip --version >/dev/null 2>&1; then
                # Debian and Ubuntu ship Python without ensurepip.
                "$python" -m venv --clear --without-pip .venv
                "$python" -m pip --python .venv/bin/python install --quiet pip
            else
                echo "$python has neither ensurepip nor pip; install the package python3-venv" >&2
                exit 1
            fi
            return
        fi
    done
    echo "Python 3.11 or later was not found; install it, or set PYTHON to its path" >&2
    exit 1
}

# The stamp is written last, so an interrupted, moved or outdated environment is recreated.
stamp="$PWD $(cksum < pyproject.toml)"
if [[ "$(cat .venv/stamp 2>/dev/null)" != "$stamp" ]]; then
    echo "installing stanopencl in .venv" >&2
    create_environment
    .venv/bin/python -m pip install --quiet --disable-pip-version-check -e '.[dev]'
    echo "$stamp" > .venv/stamp
fi
export PATH="$PWD/.venv/bin:$PATH"

stanopencl install pocl

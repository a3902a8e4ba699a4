#!/usr/bin/env bash
# Builds a virtual environment that runs LIBERO without torch, with this checkout installed editable.
set -euo pipefail

if [[ $# -lt 1 || $# -gt 2 || $1 == -* || ${2:---test} != --test ]]; then
    echo "usage: $0 VENV_DIR [--test]    (--test adds pytest and a copy of the assets for the tests)" >&2
    exit 2
fi
venv=$1
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
lists=(-r "$here/requirements.txt")
[[ $# -eq 1 ]] || lists+=(-r "$here/requirements-test.txt")

[[ -x $venv/bin/python ]] || "${PYTHON:-python3}" -m venv "$venv"
install=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts)
"${install[@]}" --no-deps "${lists[@]}"
"${install[@]}" -c "$here/requirements.txt" -e "$here/../.."
echo "LIBERO is ready: $venv/bin/python"

#!/usr/bin/env bash
# Usage: setup.sh farama|control VENV. No one virtual environment can hold all the families.
set -euo pipefail
cd "$(dirname "$0")/../.."
export UV_NATIVE_TLS=1
venv=$2
install() { .venv/bin/uv pip install -q --python "$venv" "$@"; }

.venv/bin/uv venv -q --clear --python .venv/bin/python "$venv"
# pip follows a machine's choice of torch's build. uv would take CUDA's, which is several gigabytes.
if torch=$(grep '^torch==' "environments/families/$1.txt"); then
  .venv/bin/python -m pip --python "$venv/bin/python" install -q --no-deps --no-compile "$torch"
fi
install -e '.[test]' -r "environments/families/$1.txt"
# These name the other pygame build, and a torchvision that doesn't import beside the CPU build of torch.
if [ "$1" = farama ]; then
  install --no-deps gym-pusht==0.1.6
else
  install --no-deps stable-worldmodel==0.1.1 torchvision==0.16.2
fi

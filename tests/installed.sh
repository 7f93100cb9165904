#!/usr/bin/env bash
# installed.sh UV wheel|git PYTHON [whole]: jaxinc as a user installs it, outside the checkout.
# With `whole`, the wheel runs all 16 steps of the demo, and otherwise a demo of 3.
set -euo pipefail
uv=$(realpath "$1") how=$2 checkout=$(cd "$(dirname "$0")/.." && pwd)
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
cd "$place"
unset PYTHONPATH
export JAX_COMPILATION_CACHE_DIR=$place/compiled
short_demo='
import functools, jaxinc, jaxinc.cli.process
jaxinc.cli.process.prepare_process()
shorter = {"stream.classes": 3, "stream.repeats": 1}
jaxinc.run_demo = functools.partial(jaxinc.run_demo, settings=shorter)
jaxinc.cli.main()'

PYENV_VERSION=$3 "$uv" venv --quiet --python "$3" env
export PATH=$place/env/bin:$PATH
if [ "$how" = wheel ]; then
  "$uv" build --quiet --wheel --python env --out-dir . "$checkout"
  "$uv" pip install --quiet --python env ./*.whl
  if [ "${4-}" = whole ]; then jaxinc demo; else python -c "$short_demo" demo; fi | tee demo.txt
  awk '/all toys/ { ahead = $3 - $4 } END { exit ahead < 30 }' demo.txt  # iCaRL's lead, in points
else
  "$uv" pip install --quiet --python env --requirement "$checkout/pyproject.toml" pip
  pip install --quiet --no-deps "git+file://$checkout"
  python -m zipfile --extract env/lib/*/site-packages/jaxinc/demo/crib-sample.zip runs/demo/crib-sample
fi

jaxinc presets | grep small/demo
jaxinc learn toys runs/demo/crib-sample image_size=32 random_features=256
jaxinc predict toys runs/demo/crib-sample/train_data/duck-000/0/0000.jpg | grep $'\tduck-000\t'

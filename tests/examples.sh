#!/usr/bin/env bash
# Run the example scripts at a small size, on the embedded digits, and check what they leave.
set -euo pipefail
examples=$(cd "$(dirname "$0")/../examples" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export HIERTOOL_DATA=$scratch/data HIERTOOL_CACHE=$scratch/cache HF_HUB_OFFLINE=1

OUT=table3 ROWS=mnist-a SEEDS=0 "$examples/bcnn-table3.sh" --data digits --epochs 2 --limit 200
test -s table3/mnist-a.png
grep -q ',bcnn,base-a,' table3/mnist-a.csv

OUT=curves "$examples/caltech-curves.sh" base-a digits --epochs 2 --limit 200
for file in sweep.png similarity.png classes.png tree.yaml treecnn/weights.safetensors; do test -s "curves/$file"; done

for split in train test; do
  for digit in 0 1 2 3; do
    mkdir -p "nested/$split/pair$((digit / 2))/$digit"
    [ $split = train ] && pattern='00[0-5]*' || pattern='006*'
    cp "$HIERTOOL_DATA"/digits/$digit/$pattern "nested/$split/pair$((digit / 2))/$digit"
  done
done
python "$examples/coarse-labels.py" nested 1 base-a | grep -c accuracy | grep -qx 2

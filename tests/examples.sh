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

#!/usr/bin/env bash
# Tree-CNN's experiment: a trunk, the threshold curves (its Figure 4), and the change for each class (its Figure 5).
#
# Usage: caltech-curves.sh [BACKBONE] [caltech101|caltech256] [OPTIONS FOR THE TRUNK...]
# Results go to $OUT (default runs/DATA-BACKBONE). Run it again to go on after a stop.
set -euo pipefail
backbone=${1:-resnet18} data=${2:-caltech101}
out=${OUT:-runs/$data-$backbone}
source "$(dirname "$0")/train-or-resume.sh"

# Label smoothing would put a floor under every similarity, and pull the curve to lower thresholds.
train_or_resume flat "$out/trunk" --data "$data" --backbone "$backbone" --label-smoothing 0 "${@:3}"
hiertool sweep-threshold --trunk "$out/trunk" --out "$out" ${THRESHOLDS:+--thresholds "$THRESHOLDS"} --format table

threshold=$(awk -F, '$NF == "true" { print $1 }' "$out/sweep.csv")
hiertool tree build --trunk "$out/trunk" --threshold "$threshold" --plot "$out/similarity.png" -o "$out/tree.yaml"
train_or_resume treecnn "$out/treecnn" --trunk "$out/trunk" --threshold "$threshold"
hiertool eval "$out/treecnn" --baseline "$out/trunk" --plot "$out/classes.png" --format table

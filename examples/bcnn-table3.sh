#!/usr/bin/env bash
# Table 3 of the B-CNN paper: flat against B-CNN in each row, over several seeds, with the curves of its Figures 5 to 7.
# The cifar10-b row also trains with even weights, and its report has the curves of Figure 3.
#
# Usage: [ROWS="mnist-a cifar10-b"] [SEEDS="0 1 2"] [OUT=runs/table3] bcnn-table3.sh [OPTIONS FOR EVERY RUN...]
# Run it again to go on after a stop.
set -euo pipefail
out=${OUT:-runs/table3}
source "$(dirname "$0")/train-or-resume.sh"

for row in ${ROWS:-mnist-a cifar10-b cifar10-c cifar100-b cifar100-c}; do
  runs=()
  for method in flat bcnn; do
    for seed in ${SEEDS:-0 1 2}; do
      runs+=("$out/$row-$method-$seed")
      train_or_resume "$method" "$out/$row-$method-$seed" --config "paper-$row.yaml" --seed "$seed" "$@"
    done
  done
  hiertool compare "${runs[@]}" --plot "$out/$row.png" | tee "$out/$row.csv"

  if [ "$row" = cifar10-b ]; then
    # The paper's learning rates with even.yaml's weights.
    { hiertool presets even.yaml; hiertool presets "paper-$row.yaml" | sed -n 's/^  lr:/lr:/p'; } >"$out/even.yaml"
    train_or_resume bcnn "$out/figure3" --config "paper-$row.yaml" --schedule "$out/even.yaml" "$@"
    hiertool report "$out/figure3" -o "$out/figure3.html"
  fi
done

"""Run hiertool and its peers in turn, and print the ratios. Needs Linux or macOS, and an otherwise idle machine.

python benchmarks/run.py [--avx2] [NAME...]
"""

import argparse
import contextlib
import sys
import tempfile
from functools import partial

import grocery
import harness
import inference
import manifests
import released
import scale
import training
import treecnn

NAME_TO_BENCHMARK = {
    "predict-vit": partial(inference.photos, "vit-small"),
    "predict-resnet": partial(inference.photos, "resnet18"),
    "large-photos": inference.large_photos,
    "grocery": grocery.cold_and_changed,
    "rival": grocery.beside_mt_trainer,
    "released": released.everyday_commands,
    "sweep": treecnn.sweep,
    "treecnn": treecnn.inference,
    "bcnn": training.bcnn_b,
    "finetune": training.fine_tuning,
    "commands": scale.light_commands,
    "manifests": manifests.million_rows,
    "scale": scale.growth,
    "memory": scale.under_a_memory_cap,
}


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", help=f"any of: {', '.join(NAME_TO_BENCHMARK)}; all by default")
    add("--avx2", action="store_true", help="hide AVX-512, VNNI and bf16 from every timed command (Linux; needs cc)")
    add("--released-python", help="a Python that has an earlier hiertool, to compare with")
    add("--rival-python", help="a Python that has mt-trainer[timm]")
    add("--keras-python", help="a Python that has Keras; without it, Keras is left out")
    add("--rival-minutes", type=float, default=20, help="when mt-trainer is stopped")
    add("--photos", type=int, default=2000, help="how many photos to predict")
    add("--per-class", type=int, help="use only this many photos of each class in grocery, rival, sweep and treecnn")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAME_TO_BENCHMARK):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    return options


if __name__ == "__main__":
    options = parse()
    with tempfile.TemporaryDirectory() as scratch:
        if options.avx2:
            harness.cap_to_avx2(scratch)
        _, options.gpu = harness.hardware()
        for name in options.names or NAME_TO_BENCHMARK:
            print(f"Running {name}", file=sys.stderr)
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                harness.empty_cache()
                NAME_TO_BENCHMARK[name](options)

"""Run hiertool and its peers in turn, and print the ratios. Needs Linux or macOS, and an otherwise idle machine.

pip install '.[benchmarks]'
python benchmarks/run.py [NAME...]
"""

import argparse
import contextlib
import sys
import tempfile

import harness
import inference
import scale
import training
import treecnn

NAME_TO_BENCHMARK = {
    "bcnn": training.bcnn_b,
    "finetune": training.fine_tuning,
    "predict": inference.photos,
    "large-photos": inference.large_photos,
    "treecnn": treecnn.sweep_and_inference,
    "commands": scale.light_commands,
    "scale": scale.growth,
    "memory": scale.under_a_memory_cap,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(NAME_TO_BENCHMARK)}; all by default")
    parser.add_argument("--keras-python", default=sys.executable, help="the Python that has Keras, if not this one")
    options = parser.parse_args()
    benchmarks = [NAME_TO_BENCHMARK[name] for name in options.names or NAME_TO_BENCHMARK]
    description, options.gpu = harness.hardware()
    print(description)
    for benchmark in benchmarks:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            harness.empty_cache()
            benchmark(options)

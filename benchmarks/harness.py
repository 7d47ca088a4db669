"""Timing whole commands, one at a time, each in a scratch folder with a cache of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = HERE / "peers"
# Every command inherits these, so that no library reports on a benchmark.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", WANDB_MODE="disabled")
_machine = ""  # the last answer of `hardware`, which every table repeats


@dataclass
class Timing:
    seconds: float
    processor_seconds: float
    peak_mb: float
    output: str

    @property
    def result(self):
        """What a peer printed last, as JSON."""
        return json.loads(self.output.splitlines()[-1])


def timed(*command, **options):
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, **options)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0), errors.seek(0)
        if status:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()[-3000:]}")
        peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return Timing(seconds, usage.ru_utime + usage.ru_stime, peak_mb, output.read())


def hiertool(*arguments, python=sys.executable, **options):
    """With `python`, the hiertool that is installed there."""
    isolated = [] if python == sys.executable else ["-I"]
    return timed(python, *isolated, "-m", "hiertool", *arguments, **options)


def peer(script, *arguments, python=sys.executable):
    return timed(python, PEERS / script, *arguments)


def empty_cache():
    os.environ["HIERTOOL_CACHE"] = tempfile.mkdtemp(dir=Path.cwd())


def read_once(paths):
    """Bring files into the system's cache, so that the first command to be timed does not wait for the disk."""
    for path in paths:
        Path(path).read_bytes()


def cap_to_avx2(folder):
    """From now on, every command sees a processor with AVX2 and nothing newer. avx2_only.c says how."""
    library = Path(folder, "avx2_only.so")
    timed("cc", "-O2", "-shared", "-fPIC", HERE / "avx2_only.c", "-o", library, "-ldl")
    os.environ["LD_PRELOAD"] = str(library)


@contextmanager
def preparation():
    """For work that is not timed: it has the whole processor, and leaves nothing in the timed commands' cache."""
    before = dict(os.environ)
    os.environ.pop("LD_PRELOAD", None)
    os.environ["HIERTOOL_CACHE"] = str(Path("preparation").resolve())
    try:
        yield
    finally:
        os.environ.update(before)


def class_folders(name):
    """A data set's folder, which `hiertool data check` fetches if it has that name."""
    root = Path(os.environ.get("HIERTOOL_DATA") or "~/.cache/hiertool/data").expanduser() / name
    if not root.exists():
        hiertool("data", "check", f"--data={name}")
    return root / "101_ObjectCategories" if name == "caltech101" else root


def caltech_photos():
    """A sorted list of photos for each of Caltech-101's classes."""
    folders = sorted(folder for folder in class_folders("caltech101").iterdir() if "BACKGROUND" not in folder.name)
    return [sorted(folder.glob("*.jpg")) for folder in folders]


def accuracy(run, *arguments, **options):
    return json.loads(hiertool("eval", run, *arguments, **options).output)["accuracy"]


def steady_rate(run):
    """Images a second of training, without the first epoch."""
    rates = [record["images_per_second"] for record in json.loads(Path(run, "metrics.json").read_text())][1:]
    return len(rates) / sum(1 / rate for rate in rates)


def hardware():
    """The machine as the commands see it, and the GPU or None. Asked of another process, so this one stays small."""
    global _machine
    script = """
import json, torch
from hiertool.model.runtime import processor_kind
sets = torch.backends.cpu.get_cpu_capability() + (" with" if torch.cpu._is_avx512_bf16_supported() else " without")
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
print(json.dumps([f"{sets} bf16 ({processor_kind()})", gpu]))
"""
    processor, gpu = timed(sys.executable, "-c", script).result
    capped = ", capped by --avx2" if "avx2_only" in os.environ.get("LD_PRELOAD", "") else ""
    versions = f"torch {version('torch')}, ONNX Runtime {version('onnxruntime')}"
    _machine = f"{processor}{capped}; GPU: {gpu}; {versions}"
    return _machine, gpu


def show(title, rows):
    """A Markdown table. The first row is hiertool's; for the others, ratios say how many times faster it is."""
    ours, lines = rows[0], []
    for row in rows:
        cells = dict(row)
        if "peer" in row and row is not ours:
            cells["hiertool, whole"] = f"{row['seconds'] / ours['seconds']:.2f}x"
            if "images/s" in row and "images/s" in ours:
                cells["hiertool, steady"] = f"{ours['images/s'] / row['images/s']:.2f}x"
        lines.append(cells)
    keys = list(dict.fromkeys(key for cells in lines for key in cells))
    print(f"\n## {title}\n\n{_machine}\n\n| " + " | ".join(keys) + " |\n|" + "---|" * len(keys))
    for cells in lines:
        values = (cells.get(key, "") for key in keys)
        print("| " + " | ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in values) + " |")
    sys.stdout.flush()


def row(name, timing, **figures):
    costs = {"seconds": timing.seconds, "processor seconds": timing.processor_seconds, "peak MB": round(timing.peak_mb)}
    return {"peer": name, **costs, **figures}

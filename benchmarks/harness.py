"""Timing whole commands, one at a time, each in a scratch folder with a cache of its own."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

PEERS = Path(__file__).resolve().parent / "peers"


@dataclass
class Timing:
    seconds: float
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
        return Timing(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), output.read())


def hiertool(*arguments, **options):
    return timed(sys.executable, "-m", "hiertool", *arguments, **options)


def peer(script, *arguments, python=sys.executable):
    return timed(python, PEERS / script, *arguments)


def empty_cache():
    os.environ["HIERTOOL_CACHE"] = tempfile.mkdtemp(dir=Path.cwd())


def accuracy(run):
    return json.loads(hiertool("eval", run).output)["accuracy"]


def steady_rate(run):
    """Images a second of training, without the first epoch."""
    rates = [record["images_per_second"] for record in json.loads(Path(run, "metrics.json").read_text())][1:]
    return len(rates) / sum(1 / rate for rate in rates)


def hardware():
    """The processor, the GPU or None, and the versions. Asked of another process, so that this one stays small."""
    script = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"
    gpu = timed(sys.executable, "-c", script).output.strip() or None
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = next(iter(re.findall(r"model name\s*: (.*)", info)), platform.processor())
    bf16 = "with" if "avx512_bf16" in info else "without"
    return f"{name}, {os.cpu_count()} cores, {bf16} bf16; GPU: {gpu}; torch {version('torch')}", gpu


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
    print(f"\n## {title}\n\n| " + " | ".join(keys) + " |\n|" + "---|" * len(keys))
    for cells in lines:
        values = (cells.get(key, "") for key in keys)
        print("| " + " | ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in values) + " |")
    sys.stdout.flush()


def row(name, timing, **figures):
    return {"peer": name, "seconds": timing.seconds, "peak MB": round(timing.peak_mb), **figures}

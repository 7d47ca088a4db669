"""Run every GPU path on made-up images, and write what happened to one JSON file. It needs no network.

Checks run in a worker process, which is replaced after a failure: a CUDA error spoils its process, and may end it.
"""

import argparse
import io
import json
import multiprocessing
import os
import platform
import sys
import tempfile
import time
import traceback
from contextlib import redirect_stderr, suppress
from importlib.metadata import version
from pathlib import Path

from gpu.common import Skipped
from gpu.paths import PATHS
from gpu.speed import SPEEDS

NAME_TO_CHECK = {check.__name__: check for check in [*PATHS, *SPEEDS]}
CHECK_SECONDS, TOTAL_SECONDS = 150, 470
FALLBACKS = ("trains eagerly", "could not be compiled")  # right for a user, but here a path has then not run


def run_check(name, device):
    errors = io.StringIO()
    try:
        with redirect_stderr(errors):
            result = {"status": "passed"} | NAME_TO_CHECK[name](device)
    except Skipped as reason:
        result = {"status": "skipped", "reason": str(reason)}
    except Exception:
        result = {"status": "failed", "reason": traceback.format_exc()}
    notices = [line for line in errors.getvalue().splitlines() if not line.startswith("Epoch")]
    fallbacks = [line for line in notices if any(sign in line for sign in FALLBACKS)]
    if fallbacks and result["status"] == "passed":
        result |= {"status": "failed", "reason": fallbacks[0]}
    return result | {"notices": notices[-20:]}


def serve(connection, folder, device):
    from hiertool.engine.memory import keep_freed_memory

    keep_freed_memory()  # as the command does
    os.chdir(folder)
    with suppress(EOFError):
        while True:
            connection.send(run_check(connection.recv(), device))


class Worker:
    def __init__(self, folder, device):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, folder, device))
        self.process.start()
        theirs.close()

    def run(self, name, seconds):
        try:
            self.connection.send(name)
            if self.connection.poll(seconds):
                return self.connection.recv()
            return {"status": "failed", "reason": f"It did not finish in {seconds:.0f} seconds."}
        except (EOFError, ConnectionError):
            self.process.join()
            return {"status": "failed", "reason": f"Its process ended with code {self.process.exitcode}."}

    def stop(self):
        self.connection.close()  # which ends a worker that is waiting
        self.process.join(5)
        self.process.kill()
        self.process.join()


def results(names, folder, device):
    deadline, worker = time.monotonic() + TOTAL_SECONDS, None
    try:
        for name in names:
            start = time.monotonic()
            if start >= deadline:
                yield name, {"status": "failed", "reason": "No time was left for it.", "seconds": 0}
                continue
            worker = worker or Worker(folder, device)
            result = worker.run(name, min(CHECK_SECONDS, deadline - start))
            if result["status"] == "failed":
                worker.stop()
                worker = None
            yield name, result | {"seconds": round(time.monotonic() - start, 1)}
    finally:
        if worker:
            worker.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"By default all: {', '.join(NAME_TO_CHECK)}.")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or mps; cpu runs a small form.")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    options = parser.parse_args()
    if unknown := [name for name in options.checks if name not in NAME_TO_CHECK]:
        parser.error(f"There is no check '{unknown[0]}'.")
    versions = {name: version(name) for name in ("hiertool", "torch", "timm")}
    report = {"device": options.device, "platform": platform.platform(), "versions": versions, "checks": {}}
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        os.environ.update(HIERTOOL_CACHE=f"{folder}/cache", HF_HUB_OFFLINE="1", ORT_DISABLE_TELEMETRY="1")
        for name, result in results(options.checks or NAME_TO_CHECK, folder, options.device):
            report["checks"][name] = result
            options.out.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
            reason = result.get("reason", "").strip().rpartition("\n")[2]
            print(f"{name:16}{result['status']:8}{result['seconds']:6.1f} s  {reason}", flush=True)
            if name == "hardware" and result["status"] == "failed":  # every other check would say the same
                break
    print(f"Wrote {options.out}")
    sys.exit(any(result["status"] == "failed" for result in report["checks"].values()))


if __name__ == "__main__":
    main()

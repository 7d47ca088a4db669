"""The `hiertool` command: parse, call one command, print. Commands are imported late, to keep `--help` quick."""

import errno
import gc
import os
import sys

from hiertool.console import is_first_process, visible
from hiertool.errors import HiertoolError


def _fail(message: str, code: int) -> None:
    print(f"Error: {visible(message)}", file=sys.stderr, flush=True)
    if "WORLD_SIZE" in os.environ:  # at once, so that torchrun stops the peers that are waiting for this process
        os._exit(code)
    sys.exit(code)


def main() -> None:
    gc.set_threshold(100_000)  # importing torch makes a million lasting objects, which the default scans many times
    from hiertool.cli.app import app

    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        stream.reconfigure(encoding="utf-8", errors=errors)  # type: ignore[union-attr]
    if not is_first_process():
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    try:
        app(prog_name="hiertool")
    except HiertoolError as error:
        _fail(str(error), error.exit_code)
    except MemoryError:
        _fail("The computer ran out of memory. Lower --batch-size or --image-size.", 1)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        _fail(f"{error}. Free some space; `hiertool cache clear` may help." if is_full else f"{error}.", 1)
    finally:
        gc.freeze()  # nor need they be scanned on the way out

"""Train a job with --resume until it ends, killing run N at its Nth change to a file."""

import itertools
import os
import signal
import sys
from pathlib import Path

from glowpy.cli.commands.train import train

CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate")


def die_at(count):
    def hook(event, arguments):
        nonlocal count
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in CHANGES or is_write:
            count -= 1
            if count == 0:
                print(event, arguments[0], flush=True)
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    for count in itertools.count(int(sys.argv[2]), int(sys.argv[3])):
        if not (child := os.fork()):
            die_at(count)
            train(Path(sys.argv[1]), {}, resume=True, placement=None)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            sys.exit(status)

"""Jobs that go wrong. A worker imports them by name, so this file imports nothing heavy."""

import os
import signal
import time


class Device:
    def survives(self, error):
        return "CUDA error" not in str(error)


def obey(task):
    """Gives the process's id, unless told to fail."""
    print("a library's chatter")
    if task == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if task == "hang":
        time.sleep(600)
    if task:
        raise RuntimeError(task)
    return os.getpid()

"""`python launch.py ARGUMENTS`: the command, with the tiny backbones and the faults in FAULTS.

every    seconds between snapshots
update   [n, signal]: sends itself that signal before its nth update
change   [n, seconds]: SIGKILL so long after it starts its nth change to a file in this folder
bytes    no file can grow beyond this, as on a full disk
"""

import atexit
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

WRITES = "os.mkdir", "os.rename", "os.remove", "os.rmdir"


def start(*arguments, cwd, devices=2, script=__file__, **faults):
    environment = {"FAULTS": json.dumps(faults), "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, script, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    Path(cwd).mkdir(exist_ok=True)
    return subprocess.Popen(command, cwd=cwd, env=os.environ | environment, **pipes)


def finish(*processes):
    """Each one's exit code and output. None outlives a test."""
    try:
        return [(p.communicate(timeout=400)[0], p.returncode)[::-1] for p in processes]
    finally:
        for process in processes:
            process.kill()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def _count_changes(doomed, delay):
    changes, here = [], os.getcwd()

    def audit(event, details):
        writes = event in WRITES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and not isinstance(details[0], int):
            changes.extend([event] * os.path.abspath(details[0]).startswith(here))
            if len(changes) == doomed:
                killer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))
                killer.start() if delay else killer.run()

    sys.addaudithook(audit)
    atexit.register(lambda: print(len(changes)))


def _signal_at(doomed, number):
    from jaxinc.train import TrainStep

    update, updates = TrainStep.__call__, []

    def counted(*arguments):
        updates.append(None)
        if len(updates) == doomed:
            os.kill(os.getpid(), number)
        return update(*arguments)

    TrainStep.__call__ = counted


def main():
    from jaxinc.cli import invoke

    faults = json.loads(os.environ["FAULTS"])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    if sys.argv[1] != "render":
        import shapes  # noqa: F401

        from jaxinc.train import snapshots

        snapshots.INTERVAL_SECONDS = faults.get("every", 1e9)
    if "update" in faults:
        _signal_at(*faults["update"])
    if "change" in faults:
        _count_changes(*faults["change"])
    if "bytes" in faults:
        resource.setrlimit(resource.RLIMIT_FSIZE, (faults["bytes"],) * 2)
    sys.exit(invoke(sys.argv[1:]))


if __name__ == "__main__":
    main()

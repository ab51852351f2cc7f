"""A container's first process: it runs the agent, and reaps the orphans that come to it."""

import os
import signal
import sys


def main() -> None:
    command = [sys.executable, "-I", "-m", "jupyter_xz.agent", *sys.argv[1:]]
    agent = os.posix_spawn(sys.executable, command, os.environ)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: os.kill(agent, received))
    while (ended := os.wait())[0] != agent:
        pass
    status = os.waitstatus_to_exitcode(ended[1])
    sys.exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()

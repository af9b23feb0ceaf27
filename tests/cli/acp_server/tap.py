"""`python tap.py LOG COMMAND...` runs an agent, and logs the frames of both sides in order."""

import subprocess
import sys
import threading


def relay(sender, source, sink, log):
    for line in source:
        log.write(sender + b" " + line)
        sink.write(line)
        sink.flush()
    sink.close()


def main():
    with open(sys.argv[1], "ab", buffering=0) as log:
        agent = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        inward = (b"client", sys.stdin.buffer.raw, agent.stdin, log)
        threading.Thread(target=relay, args=inward, daemon=True).start()
        relay(b"agent", agent.stdout, sys.stdout.buffer, log)
        agent.wait()


if __name__ == "__main__":
    main()

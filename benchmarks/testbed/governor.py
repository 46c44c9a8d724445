"""Holds processes to a share of a core, by stopping and continuing them. Linux only.

It is a process of its own. Each line of its input is a JSON object of process ids and their shares,
which replaces the one before. When the input ends, every process is left running.
"""

import json
import os
import select
import signal
import sys
import time

TICK_S = 0.005
# A process that was just continued may have to wait for a core, which is not idling.
_QUEUEING_S = 0.05


def cpu_s(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid(3) gives


class _Account:
    def __init__(self, pid: int) -> None:
        self._pid, self._handle = pid, os.pidfd_open(pid)
        self._used_s, self._balance_s = cpu_s(pid), 0.0
        self._is_stopped, self._running_s = False, 0.0

    def settle(self, share: float, elapsed_s: float) -> None:
        before_s, self._used_s = self._used_s, cpu_s(self._pid)
        self._balance_s += share * elapsed_s - (self._used_s - before_s)
        self._running_s = 0 if self._is_stopped else self._running_s + elapsed_s
        if self._running_s > _QUEUEING_S:  # no credit for idle time
            self._balance_s = min(0, self._balance_s)
        self.hold(self._balance_s < 0)

    def hold(self, is_stopped: bool) -> None:
        if is_stopped != self._is_stopped:
            self._is_stopped = is_stopped
            signal.pidfd_send_signal(self._handle, signal.SIGSTOP if is_stopped else signal.SIGCONT)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the end of the input ends it
    accounts: dict[int, _Account] = {}
    shares: dict[int, float] = {}
    last_s = time.monotonic()
    try:
        while True:
            if select.select([sys.stdin], [], [], TICK_S if shares else None)[0]:
                if not (line := sys.stdin.readline()):
                    return
                last_s = last_s if shares else time.monotonic()
                shares = {int(pid): share for pid, share in json.loads(line).items()}
                accounts |= {pid: _Account(pid) for pid in shares.keys() - accounts.keys()}
                print(flush=True)
            now_s = time.monotonic()
            for pid, share in shares.items():
                accounts[pid].settle(share, now_s - last_s)
            last_s = now_s
    finally:
        for account in accounts.values():
            account.hold(False)


if __name__ == "__main__":
    main()

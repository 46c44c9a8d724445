"""Which task runs on which worker, as a pure state machine. Start with `scheduler.py`.

A pool keeps its idle workers and its jobs in ranked order. After an event, it looks only at the
workers that the event freed and the queues that it grew. Whatever needs every attempt, such as
estimates and the search for stragglers, runs on a tick, or once in many events. So an event costs
about the same in any cluster.
"""

# These stand here, so that the driver need not load the scheduler before it starts its workers.
POLICY_NAMES = ("fifo", "fair", "fcs")
# The baseline shows how much of FCS's lead comes from preemption alone.
SIMULATED_POLICY_NAMES = ("fifo", "fair", "fair-preempt", "fcs")
# Measurements are noisy, so a link is slow only if it takes this many times the median's time.
SLOW_LINK = 2

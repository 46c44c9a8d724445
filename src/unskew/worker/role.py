"""Whether this process is a worker, where starting an engine would multiply without end."""

is_worker = False

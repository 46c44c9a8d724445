"""What runs inside a worker: tasks with their readers and sinks, and the user's modules."""

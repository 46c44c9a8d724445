"""Runs an MRJob. mrjob itself reads the job's options and steps; the engine runs the tasks."""

"""`unskew explain` says whether an input's keys are skewed, without running a job.

inputs, sources        open the files with the readers that a job would use
sampling, key_counts   choose blocks of the input, and count the keys in them
estimates              estimate each key's share of the records, with an error
forecast               predicts each worker's load under each partitioner
findings, verdicts     gather the figures as JSON, and say what they mean
text                   lays the findings out for a terminal
"""

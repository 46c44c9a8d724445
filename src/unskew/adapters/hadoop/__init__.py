"""Runs Hadoop Streaming jobs. The mrjob adapter builds on the same parts.

`command_line` parses the arguments, and `streaming` translates them into a Dataset. Each map or
reduce task is a chain of *filters*, which pass blocks of lines along as in a Unix pipeline:

    map task      InputFormat -> CommandFilter (the mapper) -> CombinerFilter
    shuffle       LineShuffle
    reduce task   CommandFilter (the reducer) -> ReformatFilter
"""

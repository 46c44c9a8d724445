"""The `unskew` command line.

`main` imports every subcommand, so that `--help` can list them. A subcommand therefore reaches
whatever is slow to import, such as Arrow, NumPy, mrjob or the server, through a `LazyModule`.
"""

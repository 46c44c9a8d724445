"""unskew against its peers. From the root of the repository: `python -m benchmarks --help`."""

"""From a data set to a graph of stages. Nothing here opens a file or calls user code."""

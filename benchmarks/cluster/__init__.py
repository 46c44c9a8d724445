"""unskew on three Ray nodes of this machine, and its driver on a thousand modelled ones."""

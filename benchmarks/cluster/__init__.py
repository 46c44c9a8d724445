"""unskew on three Ray nodes of this machine, and a projection to a thousand."""

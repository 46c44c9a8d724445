"""One engine shared over a Unix socket: `unskew serve` and its clients."""

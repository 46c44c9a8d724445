"""`unskew explain`: from files to a sample, to shares of keys, to a forecast and a verdict."""

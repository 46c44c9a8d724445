"""The formats of files: how each is split, read and written."""

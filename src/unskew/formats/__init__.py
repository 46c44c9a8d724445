"""Listing, splitting, reading and writing files."""

"""Local files and object stores: listing them, reading them and committing an output."""

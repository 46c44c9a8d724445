"""Lines of text. Nothing here imports Arrow."""

"""What CSV and JSON Lines share: records that end at a newline, read by byte ranges."""

"""What CSV and JSON Lines share: reading records by byte ranges, and typing their text."""

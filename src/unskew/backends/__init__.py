"""Where workers run: inside the driver's machine, or on a Ray cluster."""

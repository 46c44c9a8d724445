"""How well jobs share an engine, really and in simulation."""

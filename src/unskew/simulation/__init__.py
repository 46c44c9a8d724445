"""The engine's own scheduler, on modelled nodes and links and a seeded clock."""

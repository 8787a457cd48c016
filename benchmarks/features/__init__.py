"""How long everything that users call takes."""

"""Finding and scoring objects with a trained network."""

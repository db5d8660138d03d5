"""The speed-ups that wrap the training step: their choice, their check and their use."""

"""Writes label files, and what labelling tools need to open them."""

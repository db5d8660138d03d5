"""Datasets as labelling tools write them: their formats, their images and their splits."""

"""Lays out Darknet projects that are ready to train."""

"""Writes the cfgs of known architectures from blocks."""

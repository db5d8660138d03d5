"""Reads .cfg files into a typed plan, and .data and .names files."""

"""A torch module for each kind of section."""

"""Batch normalisation, and the other norms that a convolution can have."""

"""Batch norm and its activation, fused into a few compiled kernels."""

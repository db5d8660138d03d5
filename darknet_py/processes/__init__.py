"""Processes and threads, their signals, and the cores, memory and GPUs that they may use."""

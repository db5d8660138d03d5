"""Where and how a network runs: the device, its precision, the compiler and CUDA graphs."""

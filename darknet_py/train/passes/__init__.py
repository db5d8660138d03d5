"""What a forward and backward pass is given: its images, random numbers and 16-bit kernels."""

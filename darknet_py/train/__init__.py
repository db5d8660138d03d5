"""Training a detector by Darknet's rule."""

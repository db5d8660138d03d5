"""Image lists, labels and the augmented samples made from them."""

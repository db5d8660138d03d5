"""The `darknet-py` command: arguments in, text and files out."""

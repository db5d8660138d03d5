"""Translates our ONNX graph into ncnn's layers (.param) and their weights (.bin)."""

"""The model file, ONNX, and the migration of what earlier releases stored."""

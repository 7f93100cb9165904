"""Models as ONNX files, which need neither jaxinc nor JAX."""

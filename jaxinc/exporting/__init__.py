"""Models as ONNX files, which need neither jaxinc nor JAX.

The Flax modules are traced (`tracing`), and each JAX primitive becomes ONNX operators
(`primitives`). Only resizing, RoIAlign and NMS are written in ONNX's own operators.
"""

"""The convolution and the max-pool in forms that XLA's CPU backend runs fast.

Only `jaxinc.nn.conv` calls these. docs/performance.md says which form serves which shape.
"""

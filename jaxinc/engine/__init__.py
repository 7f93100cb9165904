"""The training loop, the devices and the disk. Nothing here knows what kind of model it serves."""

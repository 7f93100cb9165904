"""Backbones and their layers. Feature maps are [n, h, w, c]; kernels are [k, k, in, out]."""

"""The detector on a frozen vision transformer: small heads on features that are computed once.

Within a head, boxes and sizes are in cells of the backbone's map.
"""

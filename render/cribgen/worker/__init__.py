"""The code that runs inside Blender. No other part of cribgen imports bpy.

An installed Blender has a Python of its own, so these modules need only Python 3.10 and NumPy, and
import nothing from the rest of cribgen. They work with Blender 3.4 and later.
"""

"""Incremental detection: a Faster R-CNN with a shared backbone, and an RPN and a head per task.

A box is [x1, y1, x2, y2], continuous and from 0. A size is (width, height). In a head, slot 0 is
the background and the task's classes follow. Functions take one image unless they say otherwise.
"""

"""Scores, as functions of plain labels and numbers."""

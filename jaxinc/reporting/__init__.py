"""Runs as one HTML page, with its figures as PNG and its tables as CSV."""

"""Incremental classification. A class's *slot* is its index in `Model.classes`."""

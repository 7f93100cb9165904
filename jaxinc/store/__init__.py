"""Models on disk: generations, their history, and migrations. Nothing here runs a model."""

"""A stream of steps: learn, evaluate, record, resume. Nothing here knows the kind of model."""

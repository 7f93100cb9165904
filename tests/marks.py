import pytest


def slow(*cases):
    """Cases of a test with one parameter, which are left to `make stress`."""
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def slow_but(cases, *kept):
    """All of `cases`, of which `make test` runs only those that are `kept`."""
    assert set(kept) <= set(cases)
    return [*kept, *slow(*(case for case in cases if case not in kept))]

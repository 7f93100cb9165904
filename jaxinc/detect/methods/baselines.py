"""The baselines that distil nothing. Fine-tuning is `Method` itself."""

from jaxinc.detect.method import Method


class Joint(Method):
    """The upper bound: learn all tasks at once, one in each update."""

    uses = frozenset()
    incremental = False


class Frozen(Method):
    """Only the first step trains the backbone, so a new task cannot harm an old one."""

    frozen = True

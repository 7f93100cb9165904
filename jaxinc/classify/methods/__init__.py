"""The methods, a file each, and their names."""

from jaxinc.classify.method import Method
from jaxinc.classify.methods.e2eil import E2EIL, E2EILWithoutDistillation
from jaxinc.classify.methods.finetune import Finetune
from jaxinc.classify.methods.icarl import ICaRL, ICaRLWithoutDistillation
from jaxinc.classify.methods.joint import Joint
from jaxinc.classify.methods.lwf import LwF
from jaxinc.classify.methods.ncm import NCM
from jaxinc.classify.methods.ridge import Ridge
from jaxinc.engine.lesson import find_class

DEFAULT = "ridge"
METHODS: dict[str, type[Method]] = {
    "finetune": Finetune,
    "lwf": LwF,
    "icarl-d": ICaRL,
    "icarl-nd": ICaRLWithoutDistillation,
    "e2eil-d": E2EIL,
    "e2eil-nd": E2EILWithoutDistillation,
    "joint": Joint,
    "ncm": NCM,
    "ridge": Ridge,
}


def find_method(name: str) -> Method:
    """One of METHODS, or a user's own as `module:Class`."""
    return find_class(name, METHODS, Method)()

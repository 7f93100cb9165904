"""The methods, a file each, and their names."""

import importlib

from jaxinc.classify.method import Method
from jaxinc.classify.methods.e2eil import E2EIL, E2EILWithoutDistillation
from jaxinc.classify.methods.finetune import Finetune
from jaxinc.classify.methods.icarl import ICaRL, ICaRLWithoutDistillation
from jaxinc.classify.methods.joint import Joint
from jaxinc.classify.methods.lwf import LwF
from jaxinc.classify.methods.ncm import NCM
from jaxinc.classify.methods.ridge import Ridge
from jaxinc.errors import UserError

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
    if name in METHODS:
        return METHODS[name]()
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), attribute)):
        raise UserError(f"unknown method {name}: choose {', '.join(METHODS)}, or module:Class")
    try:
        found = getattr(importlib.import_module(module), attribute, None)
    except ModuleNotFoundError as error:
        raise UserError(
            f"cannot import {name} ({error}): install it, or pass --method {name} from its folder"
        ) from error
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise UserError(f"{name} is not a method: name a subclass of jaxinc.classify.method.Method")
    return found()

"""The methods, a file each, and their names."""

from jaxinc.classify.method import Method
from jaxinc.classify.methods.bic import BiC
from jaxinc.classify.methods.der import DERPlusPlus
from jaxinc.classify.methods.e2eil import E2EIL, E2EILWithoutDistillation
from jaxinc.classify.methods.ewc import EWC
from jaxinc.classify.methods.finetune import Finetune
from jaxinc.classify.methods.icarl import ICaRL, ICaRLWithoutDistillation
from jaxinc.classify.methods.joint import Joint
from jaxinc.classify.methods.lwf import LwF
from jaxinc.classify.methods.ncm import NCM
from jaxinc.classify.methods.ridge import Ridge

METHODS: dict[str, type[Method]] = {
    "finetune": Finetune,
    "lwf": LwF,
    "ewc": EWC,
    "icarl-d": ICaRL,
    "icarl-nd": ICaRLWithoutDistillation,
    "e2eil-d": E2EIL,
    "e2eil-nd": E2EILWithoutDistillation,
    "der++": DERPlusPlus,
    "bic": BiC,
    "joint": Joint,
    "ncm": NCM,
    "ridge": Ridge,
}

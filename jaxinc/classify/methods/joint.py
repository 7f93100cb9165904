"""The upper bound, CRIB's batch learner: ordinary training on all the exposures at once."""

from jaxinc.classify.methods.finetune import Finetune


class Joint(Finetune):
    """Fine-tuning from the first weights, on everything."""

    defaults = {
        "epochs": 50,
        "batch_size": 128,
        "lr_decay": 10,
        "lr_marks": (0.6,),
        "weight_decay": 1e-4,
    }
    incremental = False

from .account import Account, describe_account
from .crib_tf import crib_dataset
from .images import Image
from .records import BoxedDataset, BoxedImage, Dataset, Example
from .sources import open_dataset

__all__ = [
    "Account",
    "BoxedDataset",
    "BoxedImage",
    "Dataset",
    "Example",
    "Image",
    "crib_dataset",
    "describe_account",
    "open_dataset",
]

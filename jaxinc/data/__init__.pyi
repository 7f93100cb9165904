from .crib_tf import crib_dataset
from .images import Image
from .records import BoxedDataset, BoxedImage, Dataset, Example
from .sources import open_dataset

__all__ = [
    "BoxedDataset",
    "BoxedImage",
    "Dataset",
    "Example",
    "Image",
    "crib_dataset",
    "open_dataset",
]

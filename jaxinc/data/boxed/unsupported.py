"""Recognise unsupported annotation formats, whose images could pass for class folders."""

import re

from jaxinc.data.boxed.files import FileIndex, read_head
from jaxinc.errors import UserError

_SIGNATURES = {
    "LabelMe": (".json", rb'"shapes"\s*:'),
    "CreateML": (".json", rb'"annotations"\s*:\s*\[\s*\{\s*"label"'),
    "CSV": (".csv", rb"(?i)\A[^\n]*x_?min"),
    "Keras YOLO": (".txt", rb"\A\S+\.\w+ \d+,\d+,\d+,\d+,\d+"),
}


def refuse_unsupported(files: FileIndex) -> None:
    """Raise a `UserError` that names the format, if `files` has boxes in an unsupported one."""
    for name, (suffix, signature) in _SIGNATURES.items():
        for path in files.with_suffix(suffix)[:100]:
            if re.search(signature, read_head(path)):
                raise UserError(
                    f"{path} has boxes in the {name} format: export them as VOC, COCO or YOLO, "
                    "or move them away if the folders are classes"
                )

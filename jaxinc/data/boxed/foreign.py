"""Annotations that are not read. Without this check their images could pass for class folders."""

import re

from jaxinc.data.boxed.files import Files, start
from jaxinc.errors import UserError

_SIGNS = {
    "LabelMe": (".json", rb'"shapes"\s*:'),
    "CreateML": (".json", rb'"annotations"\s*:\s*\[\s*\{\s*"label"'),
    "CSV": (".csv", rb"(?i)\A[^\n]*x_?min"),
    "Keras YOLO": (".txt", rb"\A\S+\.\w+ \d+,\d+,\d+,\d+,\d+"),
}


def refuse_foreign(files: Files) -> None:
    for name, (suffix, sign) in _SIGNS.items():
        for path in files.named(suffix)[:100]:
            if re.search(sign, start(path)):
                raise UserError(
                    f"{path} has boxes in the {name} format: export them as VOC, COCO or YOLO, "
                    "or move them away if the folders are classes"
                )

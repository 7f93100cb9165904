"""`deploy.py FILE.onnx IMAGE ...`: use an export with only onnxruntime, NumPy and Pillow."""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
facts = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
for path in sys.argv[2:]:
    image = Image.open(path)
    if least := facts["preprocessing"].get("jpeg_draft"):  # a large JPEG decodes smaller
        image.draft(None, tuple(least))
    image = ImageOps.exif_transpose(image)
    if brightest := {"I": 65535, "F": 1}.get(image.mode[0]):  # 16 bits, or floats
        image = Image.fromarray(np.rint(np.asarray(image) * (255 / brightest)).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    pixels = np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))
    if facts["kind"] == "classifier":
        (label,), (scores,) = session.run(None, {"images": pixels[None]})
        print(path, facts["classes"][label], f"{scores[label]:.3f}", sep="\t")
    else:
        for box, score, label, task in zip(*session.run(None, {"image": pixels}), strict=True):
            found = facts["classes"][label], f"{score:.3f}", facts["tasks"][task]
            print(path, *found, *(f"{x:.0f}" for x in box), sep="\t")

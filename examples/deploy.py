"""`deploy.py FILE.onnx IMAGE ...`: use an export with only onnxruntime, NumPy and Pillow."""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
facts = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
steps = facts["preprocessing"]


def stretch(values: np.ndarray) -> np.ndarray:
    """Return 16-bit or float pixels as uint8, in the range that the model has learned."""
    if steps["pixel_range"] == "per-image":  # without hot and dead pixels, if contrast then remains
        finite = values[np.isfinite(values)]
        readings = finite[(finite != 0) & (finite != 65535)]
        tries = (readings, 0.005), (readings, 0), (finite, 0)
        ranges = [np.quantile(kept, [share, 1 - share]) for kept, share in tries if kept.size]
        low, high = next((ends for ends in ranges if ends[0] < ends[1]), ranges[-1])
    elif steps["pixel_range"] == [0, 65535] and values.dtype.kind == "f":
        low, high = 0, 1
    else:
        low, high = steps["pixel_range"]
    levels = (values.astype(float) - low) * (255 / (high - low or 1))
    return np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8)


for path in sys.argv[2:]:
    image = Image.open(path)
    if image.mode[0] == "R" and ";16" in str(image.tile) and steps["pixel_range"] != [0, 65535]:
        sys.exit(f"{path} has 16-bit colour, which Pillow cuts to 8 bits: read it with OpenCV")
    if least := steps.get("jpeg_draft"):  # a large JPEG decodes smaller
        image.draft(None, tuple(least))
    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":
        image = Image.fromarray(stretch(np.asarray(image)))
    under = Image.new("RGBA", image.size, tuple(steps["background"]))
    pixels = np.asarray(Image.alpha_composite(under, image.convert("RGBA")).convert("RGB"))
    if facts["kind"] == "classifier":
        (label,), (scores,) = session.run(None, {"images": pixels[None]})
        print(path, facts["classes"][label], f"{scores[label]:.3f}", sep="\t")
    else:
        for box, score, label, task in zip(*session.run(None, {"image": pixels}), strict=True):
            found = facts["classes"][label], f"{score:.3f}", facts["tasks"][task]
            print(path, *found, *(f"{x:.0f}" for x in box), sep="\t")

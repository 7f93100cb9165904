"""`learn` and `learn_unsupervised`."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxinc.api.arguments import require_text
from jaxinc.api.models import (
    ModelLike,
    find_problem,
    find_store,
    lock_for_change,
    read_model,
    refresh,
)
from jaxinc.classify.model import ClassifierModel
from jaxinc.classify.problem import CLASSIFICATION
from jaxinc.classify.results import Learned
from jaxinc.core import driver
from jaxinc.core.method import Method
from jaxinc.core.problem import Request
from jaxinc.data.sources import Data, Pictures, open_clip, open_dataset
from jaxinc.detect.results import LearnedTask
from jaxinc.errors import UserError
from jaxinc.experiment.folder import require_own
from jaxinc.utils.progress import log


def learn(
    model: ModelLike,
    data: Data,
    *,
    method: str | type[Method] | None = None,
    split: str | None = None,
    task: str | None = None,
    classes: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Learned | LearnedTask:
    """Create a model, or teach it what `data` holds that it has not learned yet.

    Args:
        model: Its folder. Or a loaded model, which is then updated along with its folder.
        data: Images with labels or with boxes, as for `open_dataset`.
        method: A name, a class, or `module:Class`. By default, the model's own, and for a new model
            `ridge` for labels and `frozen-vit` for boxes, or `afd` if the backbone is a ResNet.
        split: The split to learn. By default, the training split.
        task: For boxes, the task's name. By default, that of the data's folder.
        classes: For boxes, all the classes that the data labels, in place of its own list.
        settings: Values by key, which `jaxinc.settings` lists. They apply even with no new image.

    Returns:
        A `Learned` for labels, or a `LearnedTask` for boxes.

    Example:
        >>> import jaxinc, numpy as np, tempfile
        >>> images = np.uint8([np.full((32, 32, 3), grey) for grey in (0, 10, 245, 255)])
        >>> labels = ["dark", "dark", "light", "light"]
        >>> small = {"image_size": 32}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     done = jaxinc.learn(folder, (images, labels), method="ncm", settings=small)
        ...     done.classes, jaxinc.predict(folder, images[3])[0].label
        (('dark', 'light'), 'light')
    """
    require_text(split=split, task=task)
    require_own(find_store(model))
    with lock_for_change(model) as store:
        dataset = open_dataset(data)
        stored = read_model(store) if store.exists() else None
        problem = find_problem(dataset, stored)
        request = Request(dataset.select(split, "train"), dataset, task, classes)
        after, result = driver.learn(problem, store, stored, request, method, settings)
    refresh(model, after)
    if isinstance(result, LearnedTask) and result.failed:
        log.warning(
            "the task %s was saved, but finds next to nothing: check its boxes, give more images "
            "or epochs, or take it back with `jaxinc undo`",
            result.task,
        )
    return result


def learn_unsupervised(
    model: ModelLike,
    frames: Pictures,
    *,
    method: str | type[Method] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Learned:
    """Teach a classifier one clip of one object, which it takes for a known one or names itself.

    Args:
        model: As for `learn`, like `method` and `settings`.
        frames: A folder of the clip's frames, or images as for `predict`.
        method: One that keeps class means or exemplars.
        settings: `threshold` is the distance beyond which the object is new.

    Returns:
        What was learned, with the `decision`.
    """
    require_own(find_store(model))
    with lock_for_change(model) as store:
        stored = read_model(store) if store.exists() else None
        if not isinstance(stored, ClassifierModel | None):
            raise UserError(f"{store.folder} is a detector, which needs boxes: use another model")
        request = Request(open_clip(frames))
        after, result = driver.learn(CLASSIFICATION, store, stored, request, method, settings)
    refresh(model, after)
    return result

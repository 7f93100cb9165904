"""What the names of folders and files tell: a split, a kind of content, or a backup."""

import re
import unicodedata
from collections.abc import Collection, Container, Iterable

IMAGE_FOLDERS = {"images", "jpegimages", "image_2"}  # as detection data sets name them

_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "photos", "pictures"}
_LABEL_WORDS = {
    *("annotation", "annotations", "ann", "anns", "annots", "label", "labels", "gt"),
    *("xml", "xmls", "txt", "txts", "json", "jsons"),
}
_FILLERS = {
    *("set", "data", "dataset", "split", "part", "list", "seg", "obj"),
    *_IMAGE_WORDS,
    *_LABEL_WORDS,
}
_COPY_WORDS = "old|bak|backup|copy|orig|original"
_COPY_MARK = re.compile(
    rf"(?i)^(copy of |({_COPY_WORDS})[ _.-]+)|([ _.-]+({_COPY_WORDS})[ _.\d-]*)?( ?\(\d+\))?$"
)
_PREDICTION_WORDS = {"pred", "preds", "predict", "predicted", "prediction", "predictions"}


def split_words(name: str) -> list[str]:
    """Split a name into lower-case words and numbers: `trainSet_2` gives train, set and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(
        r"\b(train|test|val)(ing)?(set|data|list)\b", r"\1 \3", spaced.replace("_", " ")
    )
    return re.findall(r"[^\W\d]+|\d+", spaced)


def split_role(name: str) -> str | None:
    """Map a split's name, such as `val2017` or `output_train`, to its role.

    Returns:
        `train`, `validation` or `test`. None if the name has no such word, or several.
    """
    roles = {_ROLES[word] for word in split_words(name) if word in _ROLES}
    return roles.pop() if len(roles) == 1 else None


def _other_words(name: str) -> tuple[str, ...]:
    words = split_words(name)
    return tuple(w for w in words if w not in _ROLES and w not in _FILLERS and not w.isdecimal())


def is_split_name(name: str) -> bool:
    """Return whether a name tells a split and nothing else, as `val2017` and `training_set` do."""
    return split_role(name) is not None and not _other_words(name)


def _shorten(name: str) -> str:
    """Keep a name such as `Train` or `val2017`, and reduce `training_set` to `train`."""
    if re.sub(r"(19|20)\d\d$", "", name.lower()) in _ROLES:
        return name
    return next(word for word in split_words(name) if word in _ROLES).removesuffix("ing")


def name_splits(folders: Collection[str], lenient: bool = True) -> dict[str, str]:
    """Tell which of the folders that lie side by side are splits.

    `bullet_train` and `test_tube` are classes, so a name with other words is a split's only where
    its neighbours bear that out, as with `cars_train` and `cars_test`.

    Args:
        folders: The folders' names.
        lenient: Whether it is enough that all of them have a split's word, as with `train_pbr` and
            `test_real`.

    Returns:
        The name of the split for each folder that is one.
    """
    roles = {name: role for name in folders if (role := split_role(name))}
    plain_roles = {role for name, role in roles.items() if is_split_name(name)}
    roles_by_rest: dict[tuple[str, ...], set[str]] = {}
    for name, role in roles.items():
        roles_by_rest.setdefault(_other_words(name), set()).add(role)
    only_splits = lenient and len(roles) == len(folders) and len(set(roles.values())) > 1
    return {
        name: _shorten(name)
        for name, role in roles.items()
        if is_split_name(name)
        or (role not in plain_roles and (only_splits or len(roles_by_rest[_other_words(name)]) > 1))
    }


def find_lookalikes(classes: Iterable[str]) -> list[list[str]]:
    """Group the class names that differ only in case, width or a final period, as typos do.

    Names of one letter are left alone, since `a` and `A` are different letters to recognise.
    """
    groups: dict[str, list[str]] = {}
    for name in sorted(set(classes)):
        if len(name) > 1:
            key = unicodedata.normalize("NFKC", name).casefold().rstrip(".\0")
            groups.setdefault(key, []).append(name)
    return [group for group in groups.values() if len(group) > 1]


def is_image_folder(name: str) -> bool:
    """Return whether a folder's name says that it holds images, as `JPEGImages` does."""
    return not _IMAGE_WORDS.isdisjoint(split_words(name))


def is_label_folder(name: str) -> bool:
    """Return whether a folder's name says that it holds annotations, as `train_xml` does."""
    return not _LABEL_WORDS.isdisjoint(split_words(name))


def strip_content_words(name: str) -> str:
    """Return what a folder's name tells besides its kind of content.

    It is the same for `valid_images` and `val_xml`, and empty for `images` and `labels`.
    """
    if name.lower() in ("image_2", "label_2"):  # KITTI's
        return ""
    if not (is_split_name(name) or is_image_folder(name) or is_label_folder(name)):
        return name
    words = split_words(name)
    return " ".join(_ROLES.get(word, word) for word in words if word not in _FILLERS)


def is_copy(name: str, neighbours: Container[str]) -> bool:
    """Return whether `name` marks a copy of one of its `neighbours`, as `labels_old` does."""
    original = _COPY_MARK.sub("", name)
    return original != name and original in neighbours


def names_predictions(name: str) -> bool:
    """Return whether a name says that a model wrote the content, as `val_predictions` does."""
    return not {"submission", *_PREDICTION_WORDS}.isdisjoint(split_words(name))

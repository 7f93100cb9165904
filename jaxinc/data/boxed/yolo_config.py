"""What a YOLO data set declares: its class names, its key points and its splits."""

import os
from pathlib import Path
from typing import Any

from jaxinc.data.account import ANNOTATION_FILE, Account
from jaxinc.data.boxed.files import IMAGE_BYTES, content, read_head, read_lines, to_numbers
from jaxinc.data.index import FileIndex, Parts, ends, split_path, starts
from jaxinc.data.names import is_image_folder, split_role
from jaxinc.data.records import class_name
from jaxinc.data.splitting import ImageSplits, read_image_list
from jaxinc.errors import UserError
from jaxinc.utils.config import parse_yaml

type Configs = dict[Path, dict[str, Any]]

_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def _parse(path: Path) -> dict[str, Any]:
    config = parse_yaml(content(path, IMAGE_BYTES), str(path))
    return (
        {key.strip().lower(): one for key, one in config.items()}
        if isinstance(config, dict)
        else {}
    )


def _list_entries(config: dict[str, Any], key: str) -> list[str]:
    entries = value if isinstance(value := config.get(key), list) else [value]
    texts = (entry.strip() for entry in entries if isinstance(entry, str))
    return [text for text in texts if text not in ("", "~", "null", "None")]


def find_root(path: Path) -> Path:
    """Return the folder of the data set that the `data.yaml` at `path` describes.

    That is the file's own folder, unless its `path` and its splits lead to another that exists.
    """
    config = _parse(path)
    if not (entries := [entry for key in _SPLIT_KEYS for entry in _list_entries(config, key)]):
        if "names" not in config:
            raise UserError(f"{path} has no `train` or `names`: pass a data.yaml, or a folder")
        return path.parent
    base = path.parent.joinpath(*_list_entries(config, "path")[:1])
    places = [Path(os.path.abspath(base / entry)) for entry in entries]
    if not (places := [place for place in places if os.path.exists(place)]):
        return path.parent
    root = Path(os.path.commonpath([place.parent for place in places]))
    root = root.parent if is_image_folder(root.name) else root  # its labels lie beside it
    return path.parent if root.is_relative_to(os.path.abspath(path.parent)) else root


def read_configs(files: FileIndex) -> Configs:
    """Parse the YAML file that was passed, or else each that has `names` as `data.yaml` does."""
    if files.config:
        return {files.config: _parse(files.config)}
    return {path: config for path in _find_yaml(files) if "names" in (config := _parse(path))}


def _find_yaml(files: FileIndex) -> list[Path]:
    paths = files.with_suffix(".yaml", ".yml")
    return [path for path in paths if b"names" in read_head(path, IMAGE_BYTES).lower()]


def _find_name_lists(files: FileIndex) -> list[Path]:
    paths = files.with_suffix(".names", ".labels", ".txt")
    return [p for p in paths if p.suffix.lower() != ".txt" or p.name.lower() == "classes.txt"]


def declares_names(files: FileIndex) -> bool:
    """Return whether a file seems to list the classes as YOLO's tools do."""
    return bool(files.config or _find_yaml(files) or _find_name_lists(files))


def read_class_names(files: FileIndex, configs: Configs, account: Account) -> dict[str, str]:
    """Map each class number, as text, to its name. The map is empty if no file lists the names."""
    listed = {path: config["names"] for path, config in configs.items() if "names" in config}
    if not (files.config and listed):
        if not (paths := _find_name_lists(files)) and not listed:
            texts = files.with_suffix(".txt")
            paths = [p for p in texts if p.name.lower() in ("labels.txt", "class_names.txt")]
        listed |= {path: [line for _, line in read_lines(path)] for path in paths}
    tables: dict[Path, dict[str, str]] = {}
    for path, names in listed.items():
        if names and isinstance(names, list | dict):
            table = names if isinstance(names, dict) else dict(enumerate(names))
            for number, name in table.items():
                if not isinstance(name, str) or not name.strip():
                    raise UserError(
                        f"{path} has a name that is not text for class {number}: fix it"
                    )
            tables[path] = {str(number): class_name(name).strip() for number, name in table.items()}
    first = next(iter(tables), None)
    for path, table in tables.items():
        if first and table != tables[first]:
            raise UserError(f"{first} and {path} name the classes differently: remove one")
    account.use(ANNOTATION_FILE, [*configs, *tables])
    return tables[first] if first else {}


def count_keypoint_values(configs: Configs) -> int | None:
    """Return how many values follow a box according to `kpt_shape`, or None without that."""
    for path, config in configs.items():
        if "kpt_shape" in config:
            points, values = to_numbers(config["kpt_shape"], str(path), "kpt_shape", 2)
            if not (0 < points < 1e6 and values in (2, 3)):
                raise UserError(f"{path} needs [points, 2 or 3] as kpt_shape: fix it")
            return int(points * values)
    return None


def read_config_splits(files: FileIndex, configs: Configs, account: Account) -> ImageSplits:
    """Return the images of each split that the YAML files declare, whether labelled or not."""
    resolver = _Resolver(files, account)
    by_folder: dict[Path, tuple[Path, ImageSplits]] = {}
    for path, config in configs.items():
        if splits := resolver.read_splits(path, config):
            first, earlier = by_folder.setdefault(path.parent, (path, splits))
            if earlier != splits:
                raise UserError(f"{first} and {path} give different splits: pass one as DATA")
    joined: ImageSplits = {}
    for _, splits in by_folder.values():
        for name, images in splits.items():
            joined.setdefault(name, set()).update(images)
    return joined


class _Resolver:
    """Finds the folders and lists that a YAML file names, often by another machine's paths."""

    def __init__(self, files: FileIndex, account: Account) -> None:
        self.files, self.account = files, account
        self.images: dict[Parts, list[str]] = {}  # all that are below each folder
        for image in files.images:
            if not (place := files.place(image)).is_backup:
                for folder in starts(place.parts):
                    self.images.setdefault(folder, []).append(str(image))
        texts = files.with_suffix(".txt")
        self.lists = {(*files.place(path).parts, class_name(path.name)): path for path in texts}

    def read_splits(self, path: Path, config: dict[str, Any]) -> ImageSplits:
        home = self.files.place(path).parts if path != self.files.config else ()
        base = split_path("".join(_list_entries(config, "path")[:1]))
        targets: dict[str, list[Parts]] = {}
        for key, split in _SPLIT_KEYS.items():
            for entry in _list_entries(config, key):
                if (target := self._find(home, base, split_path(entry))) is not None:
                    targets.setdefault(split, []).append(target)
                else:
                    self.account.leave_out("split path", "with no images", [f"{entry} in {path}"])
        # One folder given for both has no splits: scoring on it would be a leak.
        targets = {
            split: own
            for split, own in targets.items()
            if split == "train" or set(own) != set(targets.get("train", ()))
        }
        splits: ImageSplits = {}
        for split, own in targets.items():
            inner = [t for other in targets.values() for t in other if t not in own]
            images = {image for target in own for image in self._read(target, split, inner)}
            splits[self._name(split, own)] = images
        return splits

    def _name(self, split: str, targets: list[Parts]) -> str:
        """Prefer the name of the split's one folder, such as `valid`, to its key in the file."""
        folders = {
            self.files.place(one).split for t in targets for one in self.images.get(t, [])[:1]
        }
        name = folders.pop() if len(folders) == 1 else None
        return name if name and split_role(name) == split_role(split) else split

    def _find(self, home: Parts, base: Parts, entry: Parts) -> Parts | None:
        entry = tuple(part for part in entry if part != "..")
        for end in ends(base + entry) if entry else [()]:
            if split_role("/".join(entry[: -len(end)][-1:])) and is_image_folder(end[0]):
                break  # `test/images` does not mean `images`
            for folder in starts(home):
                if folder + end in self.images or folder + end in self.lists:
                    return folder + end
        deeper = [folder for folder in self.images if entry and folder[-len(entry) :] == entry]
        return deeper[0] if len(deeper) == 1 else None

    def _read(self, target: Parts, split: str, others: list[Parts]) -> set[str]:
        """Return the images of a list, or of a folder without the other splits' within it."""
        if path := self.lists.get(target):
            return read_image_list(self.files, self.files.current_images, path, split, self.account)
        inner = (other for other in others if other[: len(target)] == target)
        return set(self.images[target]).difference(*(self.images.get(one, ()) for one in inner))

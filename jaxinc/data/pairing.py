"""Find the image that each annotation belongs to, by relative path and in linear time."""

import filecmp
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxinc.data.account import ANNOTATION_FILE, Account
from jaxinc.data.index import Candidates, FileIndex, ImageIndex, Place, ends, split_path, starts
from jaxinc.data.names import (
    is_label_folder,
    is_split_name,
    split_role,
    strip_content_words,
)
from jaxinc.data.records import class_name
from jaxinc.errors import UserError

NO_IMAGE = "with no image"
_SECOND_LABELS = "for images that have their own label files"


class NothingToReadError(UserError):
    """A format's files are there but give no labels, which matters only if no other format does."""


# The features of a folder by which `Candidates` are told apart.
def _folder(place: Place) -> Iterable[Hashable]:
    return [place.parts]


def _ancestors(place: Place) -> Iterable[Hashable]:
    return starts(place.parts)


def _folder_ends(place: Place) -> Iterable[Hashable]:
    return ends(place.parts)


def _folder_names(place: Place) -> Iterable[Hashable]:
    return set(place.parts)


def _key(place: Place) -> Iterable[Hashable]:
    return [place.key]


def _key_ends(place: Place) -> Iterable[Hashable]:
    return ends(place.key)


def _role(place: Place) -> Iterable[Hashable]:
    return [place.role]


def _holds_images(place: Place) -> Iterable[Hashable]:
    return [place.holds_images]


def _prefer_nearest(choices: Candidates, home: Place, role: str | None) -> Candidates:
    """Narrow the images of one name down to those that a file in `home` is likeliest to mean."""
    if len(choices) > 1:
        choices = choices.prefer(_role, [role] if role else [])
        choices = choices.prefer(_key, [home.key]).prefer(_key_ends, ends(home.key))
        choices = choices.prefer(_ancestors, starts(home.parts)).prefer(_holds_images, [True])
    return choices


def _is_within(place: Place, home: Place) -> bool:
    return place.key[: len(home.key)] == home.key


def ambiguous(source: object, choices: Candidates) -> UserError:
    """Return the error for an annotation, called `source`, that fits several images."""
    (first, _), (second, _), *_ = choices.images
    return UserError(f"{source} could mean {first} or {second}: give its whole path, or rename one")


def two_annotations(image: object, first: object, second: object) -> UserError:
    """Return the error for an `image` that two files label differently."""
    return UserError(f"{first} and {second} both label {image}, and differ: remove one of them")


def require_most_paired(paired: int, unpaired: Sequence[str]) -> None:
    """Refuse labels of which most have no image.

    Args:
        paired: How many have one.
        unpaired: For each of the others, words such as `a.xml has no image a`.
    """
    if len(unpaired) > paired:
        raise (UserError if paired else NothingToReadError)(
            f"{unpaired[0]}, and {len(unpaired)} of {len(unpaired) + paired} annotations have "
            "none: add the images, pass the folder that holds both, or remove those annotations"
        )


def pair_files(files: FileIndex, paths: Sequence[Path], account: Account) -> dict[Path, Path]:
    """Pair label files with the images that they are named after.

    An image is looked for beside its label file or in the folder that mirrors it, as `images/a`
    does `labels/a`. Only failing that is it looked for elsewhere.

    Args:
        files: The data set's files.
        paths: The label files.
        account: Takes those that are used and those that are left out.

    Returns:
        The image of each label file that has one, in the order of `paths`.

    Raises:
        UserError: If a file could mean two images, two files differ for one, or most have none.
    """
    owners: dict[Path, Path] = {}  # image → label file
    mirrored = {path: _find_mirrored(files, path) for path in paths}
    for path, (is_exact, choices) in mirrored.items():
        if is_exact:
            _claim(owners, path, choices, account)
    for path, (is_exact, choices) in mirrored.items():
        if not is_exact and len(choices) == 1 and choices.images[0][0] not in owners:
            _claim(owners, path, choices, account)
            account.note(ANNOTATION_FILE, "named a little differently from the image", [path])

    with_mirror = {files.place(path) for path in owners.values()}
    distant = {path: _find_distant(files, path) for path in paths if not mirrored[path][1]}
    # A folder with second labels for some images is a backup or a model's output, all of it.
    rivals = {
        files.place(path)
        for path, choices in distant.items()
        if choices and choices.images[0][0] in owners
    } - with_mirror
    mirrored_images = set(owners)
    for path, choices in distant.items():
        home = files.place(path)
        if home in rivals:
            account.leave_out(ANNOTATION_FILE, _SECOND_LABELS, [path])
        elif choices:
            image, place = choices.images[0]
            # Where files are laid out in mirrored folders, those say which image is meant.
            is_other_split = bool(with_mirror and home.role and place.role != home.role)
            is_elsewhere = home in with_mirror and not _is_within(place, home)
            if not (image in mirrored_images or is_other_split or is_elsewhere):
                _claim(owners, path, choices, account)

    images = {path: image for image, path in owners.items()}
    strays = [path for path in paths if path not in account]
    account.leave_out(ANNOTATION_FILE, NO_IMAGE, strays)
    # A whole split without its images was not downloaded, and says nothing about the others.
    splits = {None, *(files.place(path).split for path in images)}
    strays = [path for path in strays if not images or files.place(path).split in splits]
    require_most_paired(len(images), [f"{path} has no image {path.stem}" for path in strays])
    return {path: images[path] for path in paths if path in images}


def _find_mirrored(files: FileIndex, path: Path) -> tuple[bool, Candidates]:
    home = files.place(path)
    for is_exact, named in files.current_images.find(class_name(path.stem)):
        if choices := named.having(_key, home.key):
            if len(choices) > 1 and home.parts and is_label_folder(home.parts[-1]):
                choices = choices.prefer(_holds_images, [True])  # and not a mask beside the file
            return is_exact, choices.prefer(_folder, [home.parts])
    return False, Candidates()


def _find_distant(files: FileIndex, path: Path) -> Candidates:
    is_exact, named = next(files.current_images.find(class_name(path.stem)), (False, Candidates()))
    home = files.place(path)
    return _prefer_nearest(named, home, home.role) if is_exact else Candidates()


def _claim(owners: dict[Path, Path], path: Path, choices: Candidates, account: Account) -> None:
    if len(choices) > 1:
        raise ambiguous(path, choices)
    image, _ = choices.images[0]
    if (owner := owners.setdefault(image, path)) == path:
        account.use(ANNOTATION_FILE, [path])
    elif filecmp.cmp(owner, path, shallow=False):
        account.leave_out(ANNOTATION_FILE, _SECOND_LABELS, [path])
    else:
        raise two_annotations(image, owner, path)


class Reference(NamedTuple):
    """An image as a file names it.

    Attributes:
        file: The file.
        name: The image's name or path there.
        split: The split that the file puts it in, which decides between images of one name.
        folder: The name of a folder that it may lie in, which does so too.
    """

    file: Path
    name: str
    split: str | None = None
    folder: str | None = None


class Match(NamedTuple):
    """The images that a reference could mean, and how many signs there are against them."""

    choices: Candidates
    doubts: int = 0


def match_reference(files: FileIndex, images: ImageIndex, reference: Reference) -> Match:
    """Find the images among `images` that fit a reference best.

    A path counts from the file's own folder or from one above it. If it leads to no image, as
    another machine's does, as much of its end is compared as can be.
    """
    home, role = files.place(reference.file), split_role(reference.split or "")
    *names, name = split_path(reference.name) or ("",)
    parents, folders = names.count(".."), tuple(part for part in names if part != "..")
    bases = starts(home.parts[: max(len(home.parts) - parents, 0)])
    best = Match(Candidates())
    for is_exact, named in images.find(name):
        if best.choices and not is_exact:
            break
        doubts = int(not is_exact)
        for base in bases:
            if choices := named.having(_folder, base + folders):
                return Match(choices, doubts)
        choices = named.prefer(_folder_ends, ends(folders))
        if folders and choices.images[0][1].parts[-1:] != folders[-1:]:
            tells = bool(strip_content_words(folders[-1]))
            if tells and folders[-1] in images.folder_names and not is_split_name(folders[-1]):
                continue  # that folder is here, and lacks the image
            doubts += tells
        if not best.choices:
            choices = choices.prefer(_folder_names, [reference.folder, reference.split])
            choices = _prefer_nearest(choices, home, role)
            best = Match(choices, doubts + (not _is_within(choices.images[0][1], home)))
    return best


def pair_references(
    files: FileIndex, references: Sequence[Reference], account: Account
) -> list[Path | None]:
    """Find the images that files such as COCO's name.

    Args:
        files: The data set's files.
        references: One for each image in each file.
        account: Takes the files that are used, and what has no image.

    Returns:
        For each reference its image, or None if that is missing.

    Raises:
        UserError: If a reference could mean two images, or most have none.
    """
    matches = [match_reference(files, files.current_images, one) for one in references]
    claims: dict[Path, list[int]] = {}
    for row, match in enumerate(matches):
        if len(match.choices) == 1:
            claims.setdefault(match.choices.images[0][0], []).append(row)
    for reference, (choices, doubts) in zip(references, matches, strict=True):
        if len(choices) > 1 and not (doubts and all(p in claims for p, _ in choices.images[:2])):
            raise ambiguous(f"{reference.name} in {reference.file}", choices)

    found: list[Path | None] = [None] * len(references)
    for image, rows in claims.items():
        if len(rows) > 1:  # a missing image must not be mistaken for another of its name
            role = files.place(image).role
            roles = {row: split_role(references[row].split or "") for row in rows}
            contested = role is not None and role in roles.values()
            doubts_by_row = {
                row: matches[row].doubts + (contested and roles[row] not in (role, None))
                for row in rows
            }
            least = min(doubts_by_row.values())
            rows = [row for row in rows if doubts_by_row[row] == least]
            _require_one_name(image, [references[row] for row in rows])
        for row in rows:
            found[row] = image
    _account_for(references, found, account)
    return found


def _require_one_name(image: Path, references: Iterable[Reference]) -> None:
    names: dict[Path, str] = {}
    for file, name, *_ in references:
        if split_path(first := names.setdefault(file, name)) != split_path(name):
            raise UserError(f"{first} and {name} in {file} both lead to {image}: fix their paths")


def _account_for(
    references: Sequence[Reference], found: Sequence[Path | None], account: Account
) -> None:
    used = {one.file for one, image in zip(references, found, strict=True) if image}
    missing = [one for one, image in zip(references, found, strict=True) if not image]
    account.use(ANNOTATION_FILE, sorted(used))
    without_images = (one.file for one in missing if one.file not in used)
    account.leave_out(ANNOTATION_FILE, "whose images are all missing", without_images)
    paired = len(found) - len(missing)
    missing = [one for one in missing if one.file in used or not used]
    account.leave_out("annotation", NO_IMAGE, (f"{one.name} in {one.file}" for one in missing))
    require_most_paired(
        paired, [f"{one.file} has no image {_base_name(one.name)}" for one in missing]
    )


def _base_name(name: str) -> str:
    return "".join(split_path(name)[-1:])

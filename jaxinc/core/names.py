"""The former names of a model's classes or tasks, under which old data may still come."""

from collections.abc import Callable, Collection, Iterable, Mapping

from jaxinc.utils.progress import log

type FormerNames = Mapping[str, str]  # from a former name to the present one


def record_rename(former: FormerNames, old: str, new: str) -> FormerNames:
    """Return `former` after `old` has become `new`."""
    names = {name: new if present == old else present for name, present in former.items()}
    return {name: present for name, present in (names | {old: new}).items() if name != present}


def record_removal(former: FormerNames, gone: str) -> FormerNames:
    """Return `former` without the names that lead to `gone`."""
    return {name: present for name, present in former.items() if present != gone}


def match_names(
    given: Iterable[str],
    former: FormerNames,
    present: Collection[str],
    count_known: Callable[[FormerNames], int],
) -> FormerNames:
    """Return the present name of each of the `given` names that is a former one.

    Args:
        given: The names in the data.
        former: The model's former names.
        present: Its present names. After a swap, a name is both former and present.
        count_known: Counts the data's images that the model has learned, if its names are mapped
            in a given way. A name that is both is taken as former only if that raises the count,
            or else keeps two of the given names from becoming one.
    """

    def rank(names: FormerNames) -> tuple[int, int]:
        return count_known(names), len({names.get(name, name) for name in given})

    given = list(given)
    every = {name: former[name] for name in given if name in former}
    names = {name: new for name, new in every.items() if name not in present}
    return every if names != every and rank(every) > rank(names) else names


def note_renames(names: FormerNames) -> FormerNames:
    """Tell the user that data is taken under other `names`, and return those."""
    for name, new in names.items():
        log.info("taking %s as %s, which it was renamed to", name, new)
    return names

"""Data that still comes under the names that a model's classes once had."""

import shutil

import pytest
import toy

import jaxinc

NAMES = ["blue", "green", "red"]
RENAMES = {  # each with what becomes of blue, green and red
    "one": ([("red", "ruby")], ["blue", "green", "ruby"]),
    "chain": ([("red", "rose"), ("rose", "ruby")], ["blue", "green", "ruby"]),
    "back": ([("red", "ruby"), ("ruby", "red")], NAMES),
    "shift": ([("red", "ruby"), ("green", "red")], ["blue", "red", "ruby"]),
    "swap": ([("red", "x"), ("blue", "red"), ("x", "blue")], ["red", "green", "blue"]),
}


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    jaxinc.learn(folder, toy.split(NAMES), method="ncm", settings=toy.settings("ncm"))
    return folder


@pytest.fixture
def rename(learned, tmp_path):
    def rename(case):
        model = jaxinc.load(shutil.copytree(learned, tmp_path / "m"))
        for old, new in RENAMES[case][0]:
            jaxinc.rename(model, old, new)
        return model, RENAMES[case][1]

    return rename


@pytest.mark.parametrize("case", RENAMES)
def test_an_old_folder_is_scored_and_learned_under_the_present_names(rename, case):
    model, names = rename(case)
    assert jaxinc.evaluate(model, toy.split(NAMES)).per_class == dict.fromkeys(names, 1)
    done = jaxinc.learn(model, toy.split(NAMES, count=8))
    assert (done.classes, done.images, done.moved, done.known) == (tuple(names), 6, 0, 18)
    images = toy.arrays(NAMES, 8)[0]
    assert [row.label for row in jaxinc.predict(model, images)] == sorted(
        names * 8, key=names.index
    )
    assert jaxinc.inspect(model)["classes"] == dict.fromkeys(names, 8)


@pytest.mark.parametrize("case", ["shift", "swap"])
def test_a_folder_that_was_renamed_along_is_taken_as_it_is(rename, case):
    model, names = rename(case)
    data = toy.arrays(NAMES)[0], [name for name in names for _ in range(6)]
    assert jaxinc.evaluate(model, data).accuracy == 1 and jaxinc.learn(model, data).known == 18


def test_new_images_under_two_former_names_stay_two_classes(rename):
    model, names = rename("shift")
    jaxinc.learn(model, toy.arrays(["green", "red"], 2, seed=3))
    assert jaxinc.inspect(model)["classes"] == dict(zip(names, [6, 8, 8], strict=True))


def test_the_command_says_so_and_forgetting_frees_the_name(rename, cli, capsys):
    rename("one")
    toy.folder("more", ["red"], 2, seed=3)
    assert jaxinc.cli.invoke(["learn", "m", "more"]) == 0
    assert "taking red as ruby" in capsys.readouterr().err
    cli("forget", "m", "ruby")
    assert jaxinc.learn("m", "more").classes == ("blue", "green", "red")

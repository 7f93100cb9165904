"""A zip file as DATA."""

import zipfile

import pytest
from layouts import images

from jaxinc import UserError
from jaxinc.data import open_dataset


@pytest.fixture
def pack(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxinc.data.archives.user_cache_path", lambda _: tmp_path / "cache")

    def pack(files):
        with zipfile.ZipFile(tmp_path / "pets.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return tmp_path / "pets.zip"

    return pack


def test_a_zip_file_is_unpacked_once_and_again_when_it_changes(pack, tmp_path):
    files = images("export/café/1", "export\\dog\\1", "__MACOSX/export/dog/._1")
    for _ in range(2):
        dataset = open_dataset(pack(files))
        assert [one.label for one in dataset.select(None)] == ["café", "dog"]
    assert dataset.title == "pets" and len(list(tmp_path.glob("cache/unpacked/*"))) == 1
    assert len(open_dataset(pack(files | images("export/dog/2"))).select(None)) == 3


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("../../../out.png", 1, "leads out"),
        ("a\\..\\..\\..\\out.png", 1, "leads out"),
        ("{}/out.png", 1, "leads out"),
        ("a/zeros.png", 65 << 20, "would grow over 100 times"),
        ("a/1.png/2.png", 1, "cannot unpack"),
    ],
)
def test_a_harmful_zip_file_leaves_nothing(pack, tmp_path, name, size, message):
    path = pack(images("a/1") | {name.format(tmp_path): bytes(size)})
    with pytest.raises(UserError, match=message):
        open_dataset(path)
    assert [one for one in tmp_path.rglob("*") if one.is_file()] == [path]


def test_a_link_in_a_zip_file_becomes_a_plain_file(pack, tmp_path):
    link = zipfile.ZipInfo("a/link")
    link.external_attr = 0o120777 << 16
    open_dataset(pack(images("a/1", "b/1") | {link: str(tmp_path)}))
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))

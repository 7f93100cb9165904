import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

# Before any test starts JAX, and for the processes that tests start. Everything runs on two devices
# unless it says otherwise. Tiny networks take longer to compile than to run, so machine code is
# not optimised, and the processes share what they compile. Tests marked `numerics` run apart, with
# the flags that users have.
if "JAXINC_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="jaxinc-tests-")
    os.environ["JAXINC_TEST_CACHE"] = _cache.name
os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="2",
    JAX_NUMPY_RANK_PROMOTION="raise",
    JAX_COMPILATION_CACHE_DIR=os.environ["JAXINC_TEST_CACHE"],
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    OPENBLAS_NUM_THREADS="1",  # its idle threads spin, and the other worker needs the core
)
_OPTIMISED = bool(os.environ.get("JAXINC_TEST_OPTIMISE"))
if not _OPTIMISED:
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"

# A worker takes a file at a time, and these first, so that none is left with a long one at the end.
# Files in one row go to one worker, as they share something that is slow to make.
_FIRST = [
    ["detect", "detect_runs"],  # the trained detectors
    ["frozen_detector"],
    ["hosts"],
    ["crib_data", "tfds", "unsupervised", "demo", "examples"],  # TensorFlow
    ["formats"],
    ["crashes"],
    ["render"],
    ["detect_loss"],
    ["gradients"],
    ["export"],
    ["run"],
    ["report"],
]


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    rows = {f"test_{name}": row for row, names in enumerate(_FIRST) for name in names}
    items.sort(key=lambda item: rows.get(item.path.stem, len(_FIRST)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(str(rows.get(item.path.stem, item.path.stem))))


def pytest_runtest_setup(item):
    if item.get_closest_marker("numerics") and (not _OPTIMISED or os.environ.get("XLA_FLAGS")):
        pytest.fail("this needs XLA's default flags: set JAXINC_TEST_OPTIMISE=1, and no XLA_FLAGS")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("JAXINC_TEST_DATA"):
        pytest.skip("JAXINC_TEST_DATA is not set")
    return Path(os.environ["JAXINC_TEST_DATA"]).absolute()


@pytest.fixture(autouse=True)
def _reports_where_marked(request, monkeypatch):
    """Drawing one takes longer than a tiny run does."""
    if not request.node.get_closest_marker("reports"):
        monkeypatch.setattr("jaxinc.experiment.folder.RunFolder.report", lambda *_: None)


@pytest.fixture
def browser():
    """Opens a file in Chromium. The page must load without an error, and ask for nothing else."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")) and not os.environ.get("JAXINC_TEST_DATA"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        chromium, unwanted = playwright.chromium.launch(executable_path=program), []

        def opened(path):
            page, address = chromium.new_page(offline=True), Path(path).absolute().as_uri()
            page.on("request", lambda r: r.url == address or unwanted.append(r.url))
            for event in "console", "pageerror", "dialog":
                page.on(event, lambda problem: unwanted.append(problem))
            page.goto(address)
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            return page

        yield opened
        chromium.close()
    assert not unwanted


@pytest.fixture
def preset(tmp_path):
    import toy

    path = tmp_path / "toy.yaml"
    path.write_text(yaml.safe_dump(toy.SETTINGS))
    return path


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    from jaxinc.cli import invoke

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def cli(*arguments, code=0):
        status = invoke(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert status == code, err
        if code:
            assert not out
        return err if code else out

    return cli


def working(blender):
    """Skip without this Blender, unless the whole suite was asked for."""
    from cribgen import RenderError, WorkerPool

    try:
        with WorkerPool(blender, workers=1):
            return blender
    except RenderError as error:
        if os.environ.get("JAXINC_TEST_DATA"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def bpy_works():
    working(None)


@pytest.fixture(scope="session")
def installed_blender():
    return working("blender")

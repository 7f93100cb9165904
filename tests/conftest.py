import os
import sys
from pathlib import Path

import jax
import pytest
import yaml

# Before any test starts JAX: everything runs on two devices unless it says otherwise.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("JAXINC_TEST_DATA"):
        pytest.skip("JAXINC_TEST_DATA is not set")
    return Path(os.environ["JAXINC_TEST_DATA"]).absolute()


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
    from cribgen import RenderError
    from cribgen.crew import Crew

    try:
        with Crew(blender, 1):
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

import os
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

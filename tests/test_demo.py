from functools import partial
from pathlib import Path

import pytest
import toy

import jaxinc
from jaxinc.demo import SAMPLE


@pytest.mark.slow
def test_the_demo_compares_two_methods_and_resumes(cli, monkeypatch):
    real = jaxinc.run_demo
    settings = toy.settings("icarl-nd", memory=40, epochs=1) | {"stream.classes": 4}
    monkeypatch.setattr(jaxinc, "run_demo", partial(real, settings=settings), raising=False)
    printed = cli("demo")
    (row,) = [line.split()[2:] for line in printed.splitlines() if "all toys" in line]
    icarl, finetune = (float(cell.removesuffix("%")) for cell in row)
    assert icarl > finetune + 10 and cli("demo") == printed
    assert len(jaxinc.inspect("runs/demo/crib-sample")["classes"]) == 8
    assert ">finetune</h2>" in Path("runs/demo/report.html").read_text("utf-8")
    assert SAMPLE.stat().st_size < 5_000_000

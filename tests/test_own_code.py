"""A user's own methods and backbones."""

import importlib
import sys
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import toy

import jaxinc
from jaxinc import UserError, classify
from jaxinc.classify import ByClass, Exposure, Learner
from jaxinc.classify.classifiers import NearestMean
from jaxinc.classify.methods.ncm import NCM
from jaxinc.classify.scenario import ClassStream


class Scaled(NCM):
    class Settings(classify.Settings):
        factors: tuple[float, ...] = (1,)

        @property
        def product(self):
            return np.prod(self.factors)

    defaults = {"options": {"power": 1, "shift": 0.0}}

    def learn(self, learner, exposure):
        own = self.settings
        self.last = own.factors, own.options["power"]
        return NearestMean(super().learn(learner, exposure).sums * own.product)


def test_a_method_has_typed_settings_and_options_of_its_own(tmp_path):
    def learn(names, **own):
        settings = toy.settings("ncm") | own
        return jaxinc.learn(tmp_path / "m", toy.arrays(names), method=Scaled, settings=settings)

    for message, mistake in {
        "factors=x: ": {"factors": ["x"]},
        "did you mean factors": {"factor": 2},
        "options.power=1.5: give a value of type int": {"options.power": 1.5},
        "options.powr: did you mean power": {"options.powr": 1},
        "options.shift=nan": {"options.shift": "nan"},
        "options.shift=inf would overflow": {"options.shift": "1e400"},
    }.items():
        with pytest.raises(UserError, match=message):
            learn(["red"], **mistake)
    learn(["red"], factors=["2", "3"], options={"power": "4"})
    assert learn(["blue"]).changed_settings == {}
    model = jaxinc.load(tmp_path / "m")
    assert (model.method, model.state["last"]) == ("test_own_code:Scaled", ((2.0, 3.0), 4))
    listed = {one.key: one.default for one in jaxinc.settings(Scaled)["labels"]}
    assert listed["factors"] == [1] and listed["options.power"] == 1


def test_a_resumed_run_hands_a_method_its_own_type_of_settings(tmp_path, preset, monkeypatch):
    settings = {"factors": [2, 3], "stream.per_step": 2}
    toy.kill_at(monkeypatch, ClassStream, "prepare", 2)
    with pytest.raises(toy.Killed):
        jaxinc.run(preset, toy.split(), tmp_path / "r", method=Scaled, settings=settings)
    jaxinc.run(preset, toy.split(), tmp_path / "r", method=Scaled, settings=settings)
    model = jaxinc.load(tmp_path / "r/model")
    assert (model.steps, model.state["last"]) == (2, ((2.0, 3.0), 1))


def probe(outputs, factor):
    """Terms whose means say what the loss was given."""
    return {
        "features": jnp.square(outputs.features).sum(1),
        "teacher": jnp.square(outputs.teacher_features).sum(1),
        "params": jnp.square(outputs.params["backbone.conv1.weight"]).sum(),
        "extras": (outputs.extras["mark"], outputs.replayed),
        "context": factor * outputs.context["rows"].sum() + len(outputs.context["rows"]),
        "head": jnp.abs(outputs.logits - outputs.features @ outputs.params["head.weights"].T).sum(
            1
        ),
    }


def test_a_loss_sees_parameters_features_extras_and_context():
    old = toy.taught("icarl-nd", toy.examples(["red"], 3))
    shown = toy.examples(["blue"], 5)
    settings = old.settings.model_copy(update={"augment": "none"})
    learner = Learner(replace(old, settings=settings), Exposure.from_examples(shown))
    learner.attach(learner.exemplars, mark=[1.0, 2.0, 6.0])
    named = {"distil": ["red"], "context": {"rows": ByClass(np.array([3.0, 4.0]))}, "factor": 10}
    learner.fit(shown, probe, replay=learner.exemplars, epochs=1, **named)

    images = [example.image for example in shown + learner.exemplars]
    pixels = np.stack([image.pixels(8) for image in images])
    teacher = np.square(old.features(images)).sum(1).mean()
    old.module.train()
    want = {
        "features": np.square(old.module.features(pixels)).sum(1).mean(),
        "teacher": teacher,
        "params": np.square(old.network.backbone["conv1.weight"]).sum(),
        "extras": 3,
        "context": 10 * 7 + len(old.network.head),
        "head": 0,
    }
    got = {name: mean for name, (mean,) in learner.losses.items()}
    assert got == pytest.approx(want, rel=1e-4, abs=1e-4)


def test_fitting_no_examples_changes_nothing():
    old = toy.taught("ncm", toy.examples(["red"]))
    learner = Learner(old, Exposure.from_examples(toy.examples(["red"])))
    learner.fit(learner.exemplars, probe)
    assert learner.network is old.network and not learner.losses


@pytest.fixture
def first_release(monkeypatch):
    """Makes the method files of the first release importable, as a user would have copied them."""
    folder = Path(__file__).parent / "fixtures/methods-1"
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for path in folder.glob("*.py"):
        monkeypatch.setitem(sys.modules, path.stem, None)  # so that it is put back afterwards
        del sys.modules[path.stem]


@pytest.mark.usefixtures("first_release")
@pytest.mark.parametrize(
    ("copy", "method"),
    [
        pytest.param("finetune:Finetune", "finetune", marks=pytest.mark.slow),
        pytest.param("joint:Joint", "joint", marks=pytest.mark.slow),
        pytest.param("lwf:LwF", "lwf", marks=pytest.mark.slow),
        ("icarl:ICaRL", "icarl-d"),
        pytest.param("e2eil:E2EIL", "e2eil-d", marks=pytest.mark.slow),
        ("ncm:NCM", "ncm"),
        ("ridge:Ridge", "ridge"),
    ],
)
def test_a_copy_of_a_method_of_the_first_release_learns_as_ours_does(copy, method):
    steps = toy.examples(["red", "green"]), toy.examples(["blue"])
    theirs, ours = toy.taught(copy, *steps), toy.taught(method, *steps)
    images = toy.arrays(toy.COLOURS, 2, seed=1)[0]
    logits = (model.classifier.logits(model.features(images)) for model in (theirs, ours))
    np.testing.assert_allclose(*logits, atol=1e-4)
    assert theirs.method == copy and not theirs.state


@pytest.mark.usefixtures("first_release")
def test_the_first_releases_example_learns_with_the_settings_of_its_day(tmp_path):
    settings = toy.SETTINGS | {"options.smoothing": "0.2"}
    for names in ["red", "green"], ["blue"]:
        jaxinc.learn(tmp_path / "m", toy.arrays(names), method="replay:Replay", settings=settings)
    assert jaxinc.evaluate(tmp_path / "m", toy.split(["red", "green", "blue"])).accuracy == 1


BACKBONE = """
from flax import nnx


class Net(nnx.Module):
    def __init__(self, *, rngs):
        self.conv = nnx.Conv(3, 8, (1, 1), rngs=rngs)
        self.norm = nnx.BatchNorm(8, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, images):
        return self.dropout(nnx.relu(self.norm(self.conv(images))))
"""


@pytest.fixture
def own_backbone(cli, request):
    """The name of a module in the working folder. It is new to this process."""
    name = f"net_{request.node.originalname}"
    Path(f"{name}.py").write_text(BACKBONE)
    yield name
    sys.modules.pop(name, None)


def test_a_backbone_learns_and_a_model_never_imports_it_unasked(cli, own_backbone):
    name, path = f"{own_backbone}:Net", sys.path.copy()
    toy.folder("data", ["red", "blue"])
    cli("learn", "m", "data", "--method", "joint", *toy.arguments("joint", backbone=name, epochs=8))
    arrays = jaxinc.load("m").network.backbone
    assert arrays["network.norm.mean"].any() and (arrays["network.norm.scale"] != 1).all()
    answers = cli("predict", "m", "data")
    assert [line.split("\t")[1] for line in answers.splitlines()] == ["blue"] * 6 + ["red"] * 6

    del sys.modules[own_backbone]
    sys.path[:] = [*path, str(Path.cwd())]  # even where an import would find it
    toy.folder("data", ["green"])
    assert name in cli("inspect", "m")
    cli("rename", "m", "red", "ruby"), cli("undo", "m")
    for command in "predict", "eval", "learn":
        assert f"--backbone {name}" in cli(command, "m", "data", code=2)
    for use in lambda: jaxinc.load("m").module, lambda: jaxinc.embed("m", "data"):
        with pytest.raises(UserError, match="its own code"):
            use()
    assert "not other:Net" in cli("predict", "m", "data", "--backbone", "other:Net", code=2)
    assert own_backbone not in sys.modules

    sys.path[:] = path
    assert cli("predict", "m", "data/blue", "data/red", "--backbone", name) == answers
    del sys.modules[own_backbone]
    assert "2 → 3 classes" in cli("learn", "m", "data", f"backbone={name}")
    assert "accuracy 100.0%" in cli("eval", "m", "data")


def test_a_backbone_may_be_given_as_its_class(own_backbone, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    net = importlib.import_module(own_backbone).Net
    jaxinc.learn("m", toy.arrays(["red", "blue"]), settings=toy.settings(backbone=net))
    model = jaxinc.load("m", backbone=net)
    assert model.settings.backbone == f"{own_backbone}:Net"
    images, labels = toy.arrays(["red", "blue"], 2, seed=1)
    assert [label for label, _ in model.predict(images)] == labels

    layers = model.network.backbone
    inputs = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    want = (inputs @ layers["network.conv.kernel"][0, 0]).clip(0).mean((1, 2))  # with no dropout
    np.testing.assert_allclose(jaxinc.embed(model, images), want, atol=1e-4)

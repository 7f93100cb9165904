"""A setting takes effect, or is refused in one line."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import toy

import jaxinc
from jaxinc import UserError
from jaxinc.classify.methods import METHODS
from jaxinc.classify.network import Network
from jaxinc.core import learner

TRAINED = [name for name, method in METHODS.items() if not method.frozen]


@pytest.fixture
def data(cli):
    return toy.folder("data", ["red", "blue"])


@pytest.mark.parametrize(
    ("method", "setting", "users"),
    [
        ("ridge", "epochs=5", TRAINED),
        ("e2eil-d", "lr_marks=[0.5]", [name for name in TRAINED if "e2eil" not in name]),
        ("e2eil-nd", "lr_marks=[0.5]", [name for name in TRAINED if "e2eil" not in name]),
        ("e2eil-nd", "temperature=3", ["e2eil-d", "bic"]),
        ("ncm", "strength=1", ["ridge"]),
        ("bic", "alpha=1", ["der++"]),
    ],
)
def test_a_setting_without_effect_names_the_methods_that_use_it(cli, data, method, setting, users):
    for command in ("learn", "m", data), ("run", "small/cifar20", "--data", data, "--out", "m"):
        error = cli(*command, "--method", method, setting, code=2)
        assert f"{setting.partition('=')[0]} has no effect under {method}" in error
        assert error.endswith(f", or use {', '.join(users)}\n") and not Path("m").exists()


def test_a_setting_that_another_overrides_names_that_one(cli, data):
    learn = "learn", "m", data, "--method", "e2eil-nd", "lr_marks=[0.5]"
    assert "with lr_every=10: drop it, change lr_every" in cli(*learn, code=2)
    assert "with schedule=cosine" in cli(*learn, "lr_every=null", "schedule=cosine", code=2)
    assert "created" in cli(*learn, "lr_every=null", *toy.arguments("e2eil-nd"))


def test_in_a_sweep_one_user_is_enough_and_a_preset_is_exempt(cli, data, preset, monkeypatch):
    monkeypatch.setattr("jaxinc.reporting.page.write_report", lambda *_: 1 / 0)
    preset.write_text(preset.read_text() + "alpha: 0.3\n")
    sweep = "sweep", preset, "--data", data, "--out", "s", "--seeds", "0", "stream.per_step=2"
    sweep += "--methods", "ncm,ridge"
    assert "epochs has no effect under ncm or ridge" in cli(*sweep, "epochs=5", code=2)
    assert not Path("s").exists()
    with pytest.raises(ZeroDivisionError):  # after both runs, in place of drawing the report
        cli(*sweep, "strength=0.5")
    assert jaxinc.load("s/ridge/seed-0/model").classifier.strength == 0.5
    assert jaxinc.load("s/ncm/seed-0/model").classes == ("blue", "red")


def test_a_new_strength_needs_no_image_and_equals_a_fresh_solve(cli, data):
    cli("learn", "m", data, *toy.arguments())
    before = jaxinc.load("m").classifier.weights
    printed = cli("learn", "m", data, "strength=7")
    assert printed == "m has new settings: nothing new among 12 images\n  set strength=7.0\n"
    cli("learn", "fresh", data, *toy.arguments(strength=7))
    toy.assert_same(jaxinc.load("m"), jaxinc.load("fresh"))
    assert jaxinc.history("m")[-1].summary == "set strength=7.0"
    assert "is unchanged" in cli("learn", "m", data, "strength=7") and len(jaxinc.history("m")) == 2
    cli("learn", "m", data, "strength=null")
    np.testing.assert_array_equal(jaxinc.load("m").classifier.weights, before)


@pytest.mark.parametrize("method", ["icarl-nd", "der++"])
def test_a_smaller_memory_is_trimmed_at_once_and_other_settings_are_stored(cli, data, method):
    cli("learn", "m", data, "--method", method, *toy.arguments(method))
    before = jaxinc.load("m")
    assert "set epochs=3 memory=5" in cli("learn", "m", data, "memory=5", "epochs=3")
    after = jaxinc.load("m")
    assert (after.settings.memory, after.settings.epochs, after.steps) == (5, 3, 1)
    kept = {name: [image.digest for image in own[:2]] for name, own in before.memory.items()}
    assert {name: [image.digest for image in own] for name, own in after.memory.items()} == kept
    if method == "der++":
        assert set(after.extras) == {*kept["red"], *kept["blue"]}
    else:
        both = np.vstack([after.features(after.memory["red"], mirror) for mirror in (False, True)])
        want = (both / np.linalg.norm(both, axis=1, keepdims=True)).sum(0)
        np.testing.assert_allclose(after.classifier.sums[1], want, atol=1e-5)
    assert "memory=2 or more" in cli("learn", "m", data, "memory=1", code=2)


@pytest.mark.parametrize(
    ("method", "setting", "cause"),
    [
        ("ridge", "random_features=2000000", "GB of memory"),
        ("ridge", "random_features=200000", "GB of memory"),
        ("ridge", "strength=1e-17", "rounding"),
        ("ridge", "strength=1e300", "overflow"),
        ("lwf", "batch_size=1000000000", "GB of memory"),
        ("lwf", f"epochs={10**400}", "overflow"),
        ("lwf", "warmup=3000000000", "overflow"),
        ("lwf", "lr=1e39", "overflow"),
        ("lwf", "lr=1e999", "finite"),
        ("ewc", "ewc_lambda=1e39", "overflow"),
    ],
    ids=lambda text: text[:30],
)
def test_a_hopeless_value_is_one_line_before_any_work(
    cli, data, monkeypatch, method, setting, cause
):
    monkeypatch.setattr(Network, "create", None)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 512e9}))
    for command in ("learn", "new/m", data), ("run", "small/cifar20", "--data", data, "--out", "r"):
        error = cli(*command, "--method", method, setting, code=2)
        assert re.fullmatch(f"jaxinc: {setting.partition('=')[0]}=.*{cause}.*\n", error)
    assert [path.name for path in Path().iterdir()] == ["data"]


@pytest.mark.parametrize("method", TRAINED)
def test_every_method_trains_by_adamw_on_a_cosine(method, tmp_path, monkeypatch):
    """Under a constant gradient, each of Adam's updates is as long as the learning rate."""
    rates = []

    def fit(module, loss, optimizer, batches, *, epochs, updates_per_epoch, **_):
        params, gradient = {"head.bias": np.float32(0)}, {"head.bias": np.float32(-5)}
        state, own = optimizer.init(params), []
        for _ in range(epochs * updates_per_epoch):
            update, state = optimizer.update(gradient, state, params)
            own.append(update["head.bias"].item())
        rates.append(own)
        return {}

    monkeypatch.setattr(learner, "fit", fit)
    settings = toy.settings(method, optimizer="adamw", schedule="cosine")
    del settings["lr"]
    jaxinc.learn(tmp_path, toy.arrays(["red", "blue"]), method=method, settings=settings)
    cosine = [(1 + np.cos(np.pi * np.arange(count) / count)) / 2 for count in (4, 2)]
    want = [1e-3 * cosine[0], 1e-4 * cosine[1]] if "e2eil" in method else [1e-3 * cosine[0]]
    np.testing.assert_allclose(np.concatenate(rates), np.concatenate(want), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", TRAINED)
def test_every_method_learns_by_adamw_on_a_cosine(method):
    steps = toy.examples(["red", "green"], 8), toy.examples(["blue", "yellow"], 8)
    model = toy.taught(method, *steps, optimizer="adamw", schedule="cosine", lr=0.02, epochs=20)
    images, labels = toy.arrays(["blue", "yellow"], 4, seed=1)
    assert [label for label, _ in model.predict(images)] == labels


@pytest.mark.slow
def test_a_transformer_trains_under_adamw_by_default(tmp_path):
    settings = toy.settings("finetune", backbone="tiny-vit", epochs=30)
    del settings["lr"]
    jaxinc.learn(tmp_path, toy.arrays(["red", "blue"]), method="finetune", settings=settings)
    model = jaxinc.load(tmp_path)
    chosen, first = model.settings, Network.create(model.settings).backbone
    assert (chosen.optimizer, chosen.lr, chosen.weight_decay) == ("adamw", 1e-3, 0.05)
    assert all((model.network.backbone[key] != array).any() for key, array in first.items())
    assert jaxinc.evaluate(model, toy.split(["red", "blue"])).accuracy == 1


def test_another_optimiser_resets_the_rates_below_it_but_not_those_beside_it():
    def rates(*layers):
        settings = METHODS["e2eil-d"].make_settings(*layers)
        return settings.optimizer, settings.lr, settings.balance_lr, settings.weight_decay

    assert rates({"lr": 0.5}, {"optimizer": "adamw"}) == ("adamw", 1e-3, 1e-4, 0.05)
    assert rates({"optimizer": "adamw", "lr": 0.5}) == ("adamw", 0.5, 1e-4, 0.05)
    assert rates({"optimizer": "adamw"}, {"optimizer": "sgd"}) == rates()
    assert rates({"backbone": "tiny-vit", "optimizer": "sgd"}) == rates()


def test_the_settings_command_lists_what_a_method_takes(cli):
    def listed(*arguments):
        sections = json.loads(cli("settings", *arguments, "--json"))
        return {name: {row["key"]: row for row in rows} for name, rows in sections.items()}

    ridge, everything = listed("ridge")["labels"], listed()
    assert "epochs" not in ridge and ridge["threshold"]["default"] == METHODS["ridge"].threshold
    assert ridge["random_features"]["fixed"] and not ridge["strength"]["fixed"]
    assert listed("e2eil-d")["labels"]["lr_every"]["default"] == 10
    assert list(listed("lwf")) == list(everything) == ["labels", "boxes"]
    assert everything["labels"]["epochs"]["methods"] == TRAINED
    assert everything["labels"]["alpha"]["methods"] == ["der++"]
    assert "stream.per_step" in listed("run")["stream"] and "frames" in listed("render")["render"]
    text = cli("settings", "ridge")
    assert re.findall(r"(?m)^  (\w+)=", text) == list(ridge) and "  strength=null\n" in text


@pytest.mark.parametrize("topic", [None, "run", "render"])
def test_every_setting_has_a_description(topic):
    rows = [row for section in jaxinc.settings(topic).values() for row in section]
    assert len(rows) > 10 and not [row.key for row in rows if not row.description.endswith(".")]


@pytest.mark.parametrize("settings", ["lr=1", ["lr"], 3, {1: 2}, {"options": {1: 2}}])
def test_settings_that_are_no_mapping_are_a_users_error(tmp_path, settings):
    with pytest.raises(UserError, match="pass them as"):
        jaxinc.learn(tmp_path / "m", toy.arrays(["red"]), settings=settings)

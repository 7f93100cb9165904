"""The one driver. `learn` leaves out what is known and takes one step; `run` takes many."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxinc.core.learner import Learner
from jaxinc.core.method import Method, drop_foreign_keys, require_used
from jaxinc.core.model import Model
from jaxinc.core.problem import Problem, Request
from jaxinc.core.settings import Settings
from jaxinc.core.state import collect_state, instantiate
from jaxinc.core.storage import save_model
from jaxinc.data.account import describe_account
from jaxinc.data.screening import screen
from jaxinc.errors import UserError
from jaxinc.nn.factory import find_loaded_source
from jaxinc.store.generations import Store
from jaxinc.train.loop import LossHistory
from jaxinc.utils import plugins
from jaxinc.utils.config import format_settings, merge
from jaxinc.utils.progress import log


def learn_step[M: Model, Data](
    problem: Problem[M, Data], model: M, data: Data, scratch: Path | None = None
) -> tuple[M, LossHistory]:
    """Teach `model` one step by its method, with its settings. Nothing is saved but progress.

    Args:
        problem: The model's kind.
        model: The model before the step.
        data: What the step shows.
        scratch: A folder for this step alone. The same call resumes from what it holds.

    Returns:
        The model after the step, and each loss term's mean in each epoch.
    """
    method = problem.find_method(model.method)
    if type(model.settings) is not method.Settings:  # as they were read, without the method's code
        model = replace(
            model, settings=method.make_settings(_stored_values(model.settings, method))
        )
    learner = problem.begin_step(model, method, data, scratch)
    instance = instantiate(method, learner.settings, learner.restore_state())
    after = learner.run(instance)
    state = collect_state(instance, after.codec, (Learner, *learner.transient))
    return replace(after, state=state, steps=learner.step), learner.losses


def learn[M: Model](
    problem: Problem[M, Any],
    store: Store,
    stored: M | None,
    request: Request,
    method: str | type[Method] | None,
    given: Mapping[str, Any] | None,
) -> tuple[M, Any]:
    """Create a model or teach it what is new in `request`, and save it.

    Args:
        problem: The kind of the model and of the data.
        store: The model's folder, which the caller has locked.
        stored: What the folder holds, if anything.
        request: The data.
        method: The method that the user asks for, if any.
        given: The settings that the user gives, if any.

    Returns:
        The model that the folder now holds, and an account of what was done.
    """
    given = merge({} if given is None else given)
    name = _choose_method(problem, store, stored, method) or problem.choose_default_method(given)
    recipe = problem.find_method(name)
    inherited = problem.inherit_settings(stored, request) if stored else None
    settings = _choose_settings(problem, name, inherited, given)
    if inherited:
        require_fixed(store, inherited, settings)  # after a merge, a task can have its own seed
        if "backbone" in given and plugins.is_plugin(settings.backbone):
            plugins.load(settings.backbone)
        find_loaded_source(settings.backbone)

    if stored:
        decoding = stored.extend_decoding(settings.decoding())
        screening = screen(request.records, decoding, is_known=stored.has_learned)
    else:
        screening = screen(request.records, settings.decoding())
    request = replace(
        request,
        records=screening.apply(request.records),
        dataset=request.dataset and screening.apply_to_splits(request.dataset),
    )
    before = stored or problem.create(name, settings)
    update = problem.plan(replace(before, decoding=screening.decoding), recipe, settings, request)
    if request.dataset and request.dataset.format != "arrays":
        # What is left out has been logged as it was found.
        log.info("%s", describe_account(request.dataset.account.to_json())[0])
    changed = _changed_settings(inherited, settings, given)
    after, summaries = update.model, []
    if update.data is not None:
        scratch = _scratch_folder(store, before, settings, update.fingerprint)
        after, _ = learn_step(problem, after, update.data, scratch)
        summaries.append(update.summary)
    if changed:
        summaries.append(f"set {format_settings(changed)}")
    if summaries:
        after = save_model(store, after, stored, "; ".join(summaries))
    else:
        after = before
        store.finish_last_change()
    return after, update.describe(after, stored is None, changed)


def _choose_method(
    problem: Problem[Any, Any], store: Store, stored: Model | None, asked: str | type[Method] | None
) -> str | None:
    name = None if asked is None else problem.name_method(asked)
    if stored is None:
        return name
    if name not in (None, stored.method):
        raise UserError(f"{store.folder} uses {stored.method}: drop --method, or start a new model")
    if name is None and plugins.is_plugin(stored.method) and not plugins.find_loaded(stored.method):
        # Importing runs code, which a model from elsewhere must not be able to ask for.
        raise UserError(
            f"{store.folder} uses its own code: pass --method {stored.method} to run it"
        )
    return stored.method


def _choose_settings(
    problem: Problem[Any, Any], name: str, inherited: Settings | None, given: Mapping[str, Any]
) -> Any:
    method = problem.find_method(name)
    below = _stored_values(inherited, method) if inherited else problem.learn_defaults
    own = drop_foreign_keys(given, method, problem.methods.values())
    settings = method.make_settings(below, own)
    require_used(given, [(name, method, settings)], problem.methods)
    return settings


def _stored_values(settings: Settings, method: type[Method]) -> dict[str, Any]:
    """The values of `settings` without any key that a user's method has lost since."""
    return settings.model_dump(include=set(method.Settings.model_fields))


def _changed_settings(
    inherited: Settings | None, settings: Settings, given: Mapping[str, Any]
) -> dict[str, Any]:
    if inherited is None or not given:
        return {}
    old, new = inherited.model_dump(mode="json"), settings.model_dump(mode="json")
    return {key: value for key, value in new.items() if key not in old or value != old[key]}


def require_fixed(store: Store, stored: Settings, asked: Settings) -> None:
    """Refuse a change to a setting that shapes what the model stores."""
    for key in asked.fixed:
        if (kept := getattr(stored, key)) != getattr(asked, key):
            raise UserError(
                f"{store.folder} was made with {key}={kept}: keep it, or start a new model"
            )


def _scratch_folder(store: Store, model: Model, settings: Settings, data: object) -> Path:
    """Only the same step from the same generation, by the same code, finds this folder again."""
    code = plugins.hash_code(model.method, settings.backbone)
    facts = ascii((model.method, code, settings.model_dump_json(), data))
    generation = model.origin.generation if model.origin else 0
    return store.scratch / str(generation) / hashlib.sha256(facts.encode()).hexdigest()[:16]

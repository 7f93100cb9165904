"""Exports under onnxruntime, and the scripts in examples/."""

import contextlib
import io
import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import onnx
import onnxruntime

import jaxinc


def exported(model, folder, **options):
    jaxinc.export(model, path := folder / "model.onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    facts = session.get_modelmeta().custom_metadata_map
    return session, {key: json.loads(text) for key, text in facts.items()}


def example(name, *arguments):
    """The lines that it prints."""
    script, printed = Path(__file__).parents[1] / f"examples/{name}.py", io.StringIO()
    command = mock.patch.object(sys, "argv", [str(script), *map(str, arguments)])
    with command, contextlib.redirect_stdout(printed):
        runpy.run_path(str(script), run_name="__main__")
    return printed.getvalue().splitlines()

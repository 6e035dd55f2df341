"""Opens the user's Keras file in safe mode, with the generation of Keras that saved it."""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from ...config.sections import Input
from ...engine.stage import Job
from ...engine.user_code import UserCode
from ...records.errors import InputError, suggest
from ..describe import DeclaredInput
from ..graphs.original import Original, reason_of, sized_inputs
from ..graphs.pixels import PixelScaling
from ..graphs.tensorflow import chosen_outputs, traced
from . import KerasModel
from .archive import Archive, read_archive, require_safe, unknown_object

_FRAMEWORKS = ("tensorflow", "keras", "tf_keras")
_OTHER_FLOATS = {"float16", "bfloat16", "float64", "mixed_float16", "mixed_bfloat16"}
_UNKNOWN = re.compile(r"(?:Could not locate (?:class|function)|Unknown [\w ]+:|function identifier:) '?([\w>.]*\w)")
_KEEPS_VALUES = re.compile(r"InputLayer|Resizing|CenterCrop|Random\w+|(ZeroPadding|Cropping)2D")


@contextlib.contextmanager
def opened(job: Job, settings: KerasModel, picture: Input) -> Iterator[Original]:
    """Yields the original. The user's layers may run for as long as it is open."""
    archive = read_archive(job.inputs["path"])
    keras = _keras_for(archive)
    with UserCode(job, _FRAMEWORKS) as code:
        custom = _custom_objects(code, keras) if "custom_objects" in job.inputs else {}
        require_safe(archive, custom)
        with keras.utils.custom_object_scope(custom):
            model = _in_float32(_load(keras, archive, custom), archive, job)
        model = _ending_at(keras, model, settings.outputs)
        structure, declared = _inputs(model, archive, settings)

        def call(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            results = model(tf.nest.pack_sequence_as(structure, tensors), training=False)
            return chosen_outputs(_named(model, results), settings.outputs)

        original = traced("Keras", call, sized_inputs(declared, settings, picture), outer_scopes=1)
        original.pixels = _pixel_scaling(model) if len(declared) == 1 and len(declared[0].shape) == 4 else None
        yield original


def _keras_for(archive: Archive) -> ModuleType:
    """The two differ in more than their files: `hard_sigmoid`, for one, is another function in each."""
    if archive.is_keras_2:
        import tf_keras

        return tf_keras
    import keras

    return keras


def _custom_objects(code: UserCode, keras: ModuleType) -> dict[str, Any]:
    """The classes and functions of the user's file. To that file, `keras` and `tf.keras` are the model's own Keras."""
    tf.keras, own = keras, {n: module for n, module in sys.modules.items() if n.split(".")[0] == keras.__name__}
    for alias in ("keras", "tensorflow.keras"):  # no other stage sees this: a worker ends after the user's code
        sys.modules.update({alias + name.removeprefix(keras.__name__): module for name, module in own.items()})
    defined = {name: value for name, value in vars(code.module("custom_objects")).items() if callable(value)}
    return defined | keras.utils.get_custom_objects()


def _load(keras: ModuleType, archive: Archive, custom: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        file = archive.path
        if file.suffix != archive.suffix:
            file = Path(shutil.copyfile(file, Path(folder, f"model{archive.suffix}")))
        try:
            return keras.models.load_model(str(file), custom, compile=False, safe_mode=True)
        except Exception as error:  # a layer may raise anything
            if (unknown := _UNKNOWN.search(str(error))) and unknown[1] != "function":  # which names none
                raise unknown_object(archive.path, unknown[1]) from error
            # Keras quotes the whole description of the model before it gives the cause.
            reason = reason_of(error, after="Exception encountered: ")
            raise InputError(
                f"Keras {keras.__version__} cannot load {archive.path}: {reason} "
                "Save it again, or export it as a SavedModel where it does load, and use model=saved_model."
            ) from error


def _in_float32(model: Any, archive: Archive, job: Job) -> Any:
    """Builds a model again that computes in another float type, as one does that was trained in mixed precision."""
    if not (others := sorted(name for name in _OTHER_FLOATS if f'"{name}"' in json.dumps(archive.config))):
        return model

    def widened(node: Any) -> Any:
        if isinstance(node, str):
            return "float32" if node in _OTHER_FLOATS else node
        if isinstance(node, dict):
            return {key: widened(value) for key, value in node.items()}
        return type(node)(map(widened, node)) if type(node) in (list, tuple) else node

    copy = type(model).from_config(widened(model.get_config()))
    if not copy.built:
        copy.build_from_config(model.get_build_config())
    copy.set_weights([np.asarray(w, "float32" if w.dtype.name in _OTHER_FLOATS else None) for w in model.get_weights()])
    job.warnings.append(
        f"The model computes in {others[-1]}. edgebake converts it to float32, and compares the files with that "
        "float32 model."
    )
    return copy


def _ending_at(keras: ModuleType, model: Any, names: list[str] | None) -> Any:
    """The model itself if these are among its outputs, and else one that ends at the layers of these names."""
    if not names or not getattr(model, "inputs", None):
        return model
    outputs = _named(model, model.outputs[0] if isinstance(model, keras.Sequential) else model.output)
    if outputs.keys() >= set(names):
        return model
    layers = {layer.name: layer for layer in model.layers}
    for name in set(names) - layers.keys() - outputs.keys():
        raise InputError(f"model.outputs: the model has no output or layer '{name}'. {suggest(name, layers)[:300]}")
    try:
        ends = {name: outputs[name] if name in outputs else layers[name].output for name in names}
        return keras.Model(model.inputs[0] if len(model.inputs) == 1 else model.input, ends, name=model.name)
    except (AttributeError, ValueError) as error:
        raise InputError(f"model.outputs: the model cannot end there: {reason_of(error)} Name other layers.") from error


def _inputs(model: Any, archive: Archive, settings: KerasModel) -> tuple[Any, list[DeclaredInput]]:
    """The nest of lists and dicts in which the model takes its inputs, and each of those in the nest's order."""
    if symbolic := getattr(model, "inputs", None):
        structure = symbolic[0] if type(model).__name__ == "Sequential" and len(symbolic) == 1 else model.input
        keys = sorted(structure) if isinstance(structure, dict) and len(structure) == len(symbolic) else None
        return structure, [
            DeclaredInput(keys[n] if keys else x.name, [size or "?" for size in x.shape], tf.as_dtype(x.dtype).name)
            for n, x in enumerate(tf.nest.flatten(structure))
        ]
    # A subclass of Model has only the shapes that it was first called with.
    built = (archive.config.get("build_config") or {}).get("input_shape") or []
    built = built if all(isinstance(shape, list) for shape in built) else [built]
    shapes: list[Any] = settings.input_shapes or [["?", *(size or "?" for size in shape[1:])] for shape in built]
    if not shapes or not all(isinstance(size, int) or size == "?" for shape in shapes for size in shape):
        raise InputError(f"{archive.path} does not say what the model takes. Add model.input_shapes=[[...]].")
    names = ["input"] if len(shapes) == 1 else [f"input_{n}" for n in range(len(shapes))]
    declared = [DeclaredInput(name, shape, "float32") for name, shape in zip(names, shapes, strict=True)]
    return names[0] if len(names) == 1 else names, declared


def _named(model: Any, results: Any) -> dict[str, Any]:
    """Outputs have their keys if the model returns a dict, and else the names of their layers."""
    flat = tf.nest.flatten(results)
    if isinstance(results, dict) and len(results) == len(flat):
        return {str(key): results[key] for key in sorted(results)}
    names = getattr(model, "output_names", None) or [layer.name for layer in model.layers[-1:] if hasattr(model, "add")]
    if len(set(names)) != len(flat):
        names = [f"output_{position}" for position in range(len(flat))]
    return dict(zip(names, flat, strict=True))


def _pixel_scaling(model: Any) -> PixelScaling | None:
    """A model takes pixels from 0 to 255 if its first step that changes values divides them by 255, or by half that."""
    pending = list(model.layers)
    while pending:
        layer = pending.pop(0)
        if type(layer).__name__ in ("Sequential", "Functional"):
            pending[:0] = layer.layers
        elif not _KEEPS_VALUES.fullmatch(type(layer).__name__):
            is_rescaling = type(layer).__name__ == "Rescaling"
            if is_rescaling and any(np.allclose(layer.scale, 1 / n, 0.01) for n in (255, 127.5)):
                return PixelScaling([0], [1], f"its layer {layer.name}")
            break
    return None

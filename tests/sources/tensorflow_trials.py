"""Converts Keras models and SavedModels, in a process of its own: TensorFlow cannot share one with torchvision.

Each function whose name starts with `trial_` is a test, and gets an empty folder.
"""

import json
import sys
import traceback
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from edgebake import InputError
from edgebake.compiler.passes import specializing
from tests.sources.graphs import convert
from tests.sources.tflite_files import weights

OWN_LAYERS = """
import tensorflow as tf
from tensorflow.keras import layers

def twice(x):
    return 2 * x

class Gain(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=shape[-1:], initializer="random_normal")

    def call(self, x):
        return tf.tanh(x * self.gain)
"""
KINDS = ((keras, "3.keras"), (keras, "3.h5"), (tf_keras, "2.h5"), (tf_keras, "2.keras"))


def saved(model, path):
    model.save(str(path))
    return path


def results(model, *inputs):
    return [y.numpy() for y in tf.nest.flatten(model(inputs[0] if len(inputs) == 1 else list(inputs)))]


def names(converted):
    return [[tensor.name for tensor in side] for side in (converted.source.inputs, converted.source.outputs)]


def trial_each_format_keeps_order_names_and_its_own_hard_sigmoid(folder):
    for library, file in KINDS:
        layers, z, a = library.layers, library.Input((4,), name="z"), library.Input((6, 6, 3), name="a")
        features = layers.Flatten()(layers.Conv2D(2, 3, activation="hard_sigmoid", name="stem")(a))
        outputs = layers.Dense(3, activation="softmax", name="y")(features), layers.Dense(2, name="b")(z)
        model, inputs = library.Model([z, a], list(outputs)), (weights(1, 4), weights(1, 6, 6, 3))
        converted = convert("keras", saved(model, folder / file))

        converted.assert_gives(inputs, results(model, *inputs))
        assert names(converted) == [["z", "a"], ["y", "b"]]
        assert [tensor.role for tensor in converted.source.outputs] == ["probabilities", None]
        assert {"stem", "y", "b"} <= {op.origin.module for op in converted.graph.ops}


def trial_dicts_give_the_names(folder):
    z, a = keras.Input((2,)), keras.Input((2,))
    path = saved(keras.Model({"z": z, "a": a}, {"sum": z + a, "less": z - a}), folder / "net.keras")
    converted, (a, z) = convert("keras", path), (weights(1, 2, seed=seed) for seed in range(2))
    converted.assert_gives([a, z], [z - a, z + a])
    assert names(converted) == [["a", "z"], ["less", "sum"]]


def trial_a_rescaling_layer_asks_for_pixels_and_upsampling_is_one_op(folder):
    layers = keras.layers
    steps = [layers.RandomFlip(), layers.Rescaling(1 / 127.5, -1), layers.Conv2D(2, 3, name="stem")]
    model = keras.Sequential([keras.Input((None, None, 3)), *steps, layers.UpSampling2D((3, 2))])
    path, picture = saved(model, folder / "net.keras"), np.abs(weights(1, 5, 6, 3)) * 80
    converted = convert("keras", path, "input.size=[5,6]")

    converted.assert_gives([picture], [model(picture, training=False).numpy()])
    assert converted.source.preprocessing.divisor == 1 and converted.warnings == []
    assert "RESIZE_NEAREST_NEIGHBOR" in converted.op_names and "TILE" not in converted.op_names
    cut = convert("keras", path, "input.size=[5,6]", "input=unit", "model.outputs=[stem]")
    assert cut.source.outputs[0].shape == [1, 3, 4, 2] and "from 0 to 255" in cut.warnings[0]


def recurrent():
    layers, tokens = keras.layers, keras.Input((4,), dtype="int32", name="tokens")
    sequence = layers.LSTM(3, return_sequences=True, go_backwards=True)(layers.Embedding(9, 4, mask_zero=True)(tokens))
    return keras.Model(tokens, layers.GRU(2)(sequence)), np.array([[3, 8, 1, 0]], np.int32)


def trial_recurrent_layers_are_unrolled_unless_they_are_long(folder):
    model, tokens = recurrent()
    converted = convert("keras", path := saved(model, folder / "net.keras"))
    converted.assert_gives([tokens], results(model, tokens))
    assert "WHILE" not in converted.op_names
    assert sum(op.name == "CONCATENATION" for op in converted.graph.ops) <= 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(specializing, "LONGEST_UNROLLED", 3)
        converted = convert("keras", path)
    converted.assert_gives([tokens], results(model, tokens))
    assert "WHILE" in converted.op_names


def trial_recurrent_layers_with_an_open_batch_in_a_saved_model(folder):
    model, tokens = recurrent()
    model.export(str(folder / "net"), verbose=False)  # as the signatures serve and serving_default
    convert("saved_model", folder / "net/saved_model.pb").assert_gives([tokens], results(model, tokens))


def trial_layers_on_volumes(folder):
    layers = keras.layers
    steps = [layers.Conv3D(2, (3, 2, 3), (2, 1, 2), "same", activation="relu"), layers.AveragePooling3D(3, 2, "same")]
    model, x = keras.Sequential([keras.Input((6, 5, 4, 2)), *steps]), weights(1, 6, 5, 4, 2)
    convert("keras", saved(model, folder / "net.keras")).assert_gives([x], results(model, x))


def trial_mixed_precision_is_widened(folder):
    model, x = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, dtype="mixed_float16")]), weights(1, 4)
    converted = convert("keras", saved(model, folder / "net.keras"))
    converted.assert_gives([x], [x @ model.get_weights()[0]], atol=1e-6)
    assert "mixed_float16" in converted.warnings[0]


def trial_a_lambda_is_refused_in_each_format(folder):
    for library, file in KINDS:
        model = library.Sequential([library.Input((3,)), library.layers.Lambda(lambda x: 2 * x, name="twice")])
        with pytest.raises(InputError, match=r"layer twice .* Python lambda.*model\.custom_objects.*model=saved_model"):
            convert("keras", saved(model, folder / file))


def trial_keras_2_may_call_only_functions_that_compute(folder):
    x = tf_keras.Input((3,))
    path = saved(tf_keras.Model(x, tf.nn.relu(x * 2)[:, :2]), folder / "net.h5")
    convert("keras", path).assert_gives([weights(1, 3)], [np.maximum(weights(1, 3) * 2, 0)[:, :2]])
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"nn.relu"', '"print"')
    with pytest.raises(InputError, match="calls print, which could do more than compute"):
        convert("keras", path)


def trial_state_and_randomness_are_refused(folder):
    stateful = keras.Sequential([keras.Input((2, 3), batch_size=1), keras.layers.SimpleRNN(2, stateful=True)])
    with pytest.raises(InputError, match=r"keeps a state .* model\.state"):
        convert("keras", saved(stateful, folder / "stateful.keras"))
    with pytest.raises(InputError, match="draws random numbers"):
        convert("saved_model", exported(folder, noisy=lambda x: x + tf.random.normal([3])))


def trial_files_that_hold_no_model(folder):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.save_weights(folder / "only.weights.h5")
    for name in ("cut.keras", "cut.h5"):
        (folder / name).write_bytes(saved(model, folder / name).read_bytes()[:3000])
    (folder / "page.keras").write_text("<html>Not found</html>")
    messages = {"only.weights.h5": "only weights", "cut.keras": "cut short", "cut.h5": "cut short"}
    for name, message in (messages | {"page.keras": "not a Keras model"}).items():
        with pytest.raises(InputError, match=message):
            convert("keras", folder / name)
    (folder / "whole.h5").write_bytes(saved(model, folder / "whole.keras").read_bytes())
    assert convert("keras", folder / "whole.h5").op_names == {"FULLY_CONNECTED"}
    with pytest.raises(InputError, match=r"not a SavedModel\. Use model=keras"):
        convert("saved_model", folder / "whole.keras")
    module = tf.Module()
    module.gain = tf.Variable(2.0)
    next((exported(folder, module, only=lambda x: x * module.gain) / "variables").glob("*.data*")).unlink()
    with pytest.raises(InputError, match="TensorFlow cannot load"):
        convert("saved_model", folder / "saved")


def exported(folder, module=None, **functions):
    spec = tf.TensorSpec([None, 3], name="x")
    signatures = {key: tf.function(each).get_concrete_function(spec) for key, each in functions.items()}
    tf.saved_model.save(module or tf.Module(), str(folder / "saved"), signatures)
    return folder / "saved"


def trial_one_of_several_signatures_is_chosen(folder):
    path = exported(
        folder,
        serving_default=lambda x: {f"y_{n}": n * x for n in (10, 2)},
        branch=lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: tf.tanh(x), lambda: 2 * x),
        places=lambda x: tf.where(x > 0),
    )
    with pytest.raises(InputError, match="several signatures: branch, places, serving_default"):
        convert("saved_model", path)
    converted, x = convert("saved_model", path, "model.signature=serving_default"), np.abs(weights(1, 3))
    converted.assert_gives([x], [2 * x, 10 * x])
    assert names(converted) == [["x"], ["y_2", "y_10"]]
    converted = convert("saved_model", path, "model.signature=branch")
    converted.assert_gives([x], [np.tanh(x)])
    converted.assert_gives([-x], [-2 * x])
    with pytest.raises(InputError, match=r"WHERE .* depends on the data"):
        convert("saved_model", path, "model.signature=places")


def trial_a_saved_model_of_tensorflow_1(folder):
    v1, x = tf.compat.v1, weights(1, 3)
    with v1.Graph().as_default(), v1.Session() as session:
        z, a = v1.placeholder("float32", [None, 3]), v1.placeholder("float32", [None, 3])
        y = (z - 2 * a) @ v1.get_variable("w", initializer=weights(3, 2), use_resource=False)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder / "net"), {"z": z, "a": a}, {"y": y, "b": z + 1})
    convert("saved_model", folder / "net").assert_gives([x, 3 * x], [3 * x + 1, x @ weights(3, 2)])


def trial_custom_layers_need_their_file(folder):
    """It leaves the files, for a build."""
    (folder / "layers.py").write_text(OWN_LAYERS)
    for library, file in (KINDS[0], KINDS[2]):
        own = {"__name__": "__main__"}
        exec(OWN_LAYERS.replace("tensorflow.keras", library.__name__), own)
        layers = library.layers
        steps = [layers.Rescaling(1 / 255), layers.Conv2D(4, 3, 2), own["Gain"]()]
        steps += [layers.Lambda(own["twice"])] * (library is keras)  # Keras 2 would store its code
        model = library.Sequential([library.Input((8, 8, 3)), *steps, layers.Flatten(), layers.Dense(3)])
        with pytest.raises(InputError, match=r"uses (twice|Gain), which is not part of Keras.*model\.custom_objects"):
            convert("keras", saved(model, folder / file))
        np.save(folder / f"{file}.npy", results(model, np.full((1, 8, 8, 3), 200, np.float32))[0])
    converted = convert("keras", folder / file, f"model.custom_objects={folder / 'layers.py'}")  # it renames modules
    converted.assert_gives([np.full((1, 8, 8, 3), 200, np.float32)], [np.load(folder / f"{file}.npy")])


def main(root):
    errors = {}
    for name, trial in [pair for pair in globals().items() if pair[0].startswith("trial_")]:
        (folder := root / name.removeprefix("trial_")).mkdir()
        for library in {library for library, _ in KINDS}:  # or each run would draw other weights
            library.utils.set_random_seed(0)
        try:
            errors[folder.name] = trial(folder)
        except BaseException:
            errors[folder.name] = traceback.format_exc()[-2500:]
    (root / "errors.json").write_text(json.dumps(errors))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

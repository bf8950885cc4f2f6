"""Keras models that are no plain classifier, or that are used while latentbn reads them."""

import os
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import latentbn as lb
from latentbn.models.forms import as_model
from latentbn.models.tap import batch_size

X = np.random.default_rng(0).normal(size=(200, 6)).astype("float32")


@pytest.fixture
def dense(keras):
    def build(*head, loss=None):
        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [keras.Input((6,)), keras.layers.Dense(8, "tanh", name="hidden"), *head]
        )
        if loss:
            model.compile("adam", loss)
        return model

    return build


def test_whatever_needs_a_decision_refuses_other_models(dense, keras):
    layers, far = keras.layers, keras.initializers.Constant(55.0)
    autoencoder = keras.Sequential(
        [keras.Input((6,)), layers.Dense(6, name="hidden"), layers.Dense(6)]
    )
    autoencoder.set_weights([np.eye(6), np.zeros(6)] * 2)
    cases = {
        "its loss, mse": dense(layers.Dense(1), loss="mse"),
        "its loss, Huber": dense(layers.Dense(3), loss=keras.losses.Huber()),
        "lies between 5": dense(layers.Dense(1, bias_initializer=far)),
        "reproduces its input": autoencoder,
        "4 outputs are separate": dense(layers.Dense(4, "sigmoid")),
        "3 outputs are separate": dense(
            layers.Dense(3), loss=keras.losses.BinaryCrossentropy(True)
        ),
        "rescaled sigmoid": dense(layers.Dense(1, "sigmoid"), layers.Rescaling(100.0)),
        r"shape \(2, 3\)": dense(layers.Dense(6), layers.Reshape((2, 3))),
    }
    for reason, model in cases.items():
        bn = lb.Abstraction(model, ["hidden"], n_features=1).fit(X)
        assert np.isfinite(lb.sensitivity(bn, X)).all(axis=None)
        for needs_decision in (
            lb.Monitor(model, ["hidden"]).fit,
            lambda x, bn=bn: lb.importance(bn, x),
        ):
            with pytest.raises(lb.InputError, match=reason):
                needs_decision(X)
    with pytest.raises(lb.InputError, match="its loss, mse"):
        lb.attack("fgsm", cases["its loss, mse"], X.clip(0, 1))


def test_the_loss_and_the_named_head_settle_unclear_cases(dense, keras):
    layers = keras.layers
    for model, head in [
        (dense(layers.Dense(3, "sigmoid"), loss="categorical_crossentropy"), None),
        (dense(layers.Dense(3, "softmax"), loss="mse"), None),
        (dense(layers.Dense(2, "softmax"), loss="binary_crossentropy"), None),
        (dense(layers.Dense(3, "sigmoid")), "sigmoid"),
        (dense(layers.Dense(3), loss="mse"), "logits"),
    ]:
        np.testing.assert_array_equal(
            lb.logits(model, X, head=head).argmax(1), np.argmax(model(X), 1)
        )
    hard = dense(layers.Dense(1, "hard_sigmoid"))
    with pytest.raises(lb.InputError, match=r"every input in class 1.*head="):
        lb.Monitor(hard).fit(X)
    np.testing.assert_array_equal(
        lb.logits(hard, X, head="sigmoid").argmax(1), np.ravel(hard(X)) > 0.5
    )
    with pytest.raises(lb.InputError, match="no softmax does"):
        lb.logits(dense(layers.Dense(3)), X, head="softmax")


def test_a_files_loss_stops_analyze_and_head_overrules_it(dense, keras, cli, plain_page):
    dense(keras.layers.Dense(1, "sigmoid"), loss="mse").save("m.keras")
    np.save("x.npy", X)
    assert cli("analyze m.keras x.npy --out a --features 1") == 2
    assert "--head" in cli.err
    assert cli("analyze m.keras --head sigmoid x.npy --out a --features 1") == 0
    np.save("new.npy", -X[:40])
    assert cli("check a new.npy") == 0


@pytest.mark.parametrize("implementation", ["fast", "art"])
def test_attacks_reach_the_logits_behind_a_flatten(dense, keras, implementation):
    plain, flattened = (
        dense(keras.layers.Dense(1, "sigmoid"), *end) for end in ([], [keras.layers.Flatten()])
    )
    flattened.set_weights(plain.get_weights())
    moved = (
        lb.attack("fgsm", m, X[:8].clip(0, 1), implementation=implementation)
        for m in (plain, flattened)
    )
    np.testing.assert_array_equal(*moved)


def test_another_thread_may_call_the_model_while_it_is_traced(dense, keras):
    served = []

    class Interrupted(keras.layers.Identity):
        """Lets another thread run the whole model just before each of our own runs."""

        def call(self, x):
            if serving and threading.current_thread().name != "server":
                server = threading.Thread(
                    target=lambda: served.append(model(X[-1:])), name="server"
                )
                server.start()
                server.join()
            return x

    serving = False
    model = dense(Interrupted(), keras.layers.Dense(4, "tanh"), keras.layers.Dense(3))
    expected = lb.Monitor(model).fit(X).score(X)
    serving = True
    np.testing.assert_array_equal(lb.Monitor(model).fit(X).score(X), expected)
    np.testing.assert_allclose(served, [served[0]] * len(served))
    assert not any("call" in vars(layer) for layer in model.layers)


def test_weights_changed_after_fit_are_noticed(dense, keras, tmp_path):
    model = dense(keras.layers.Dense(3))
    monitor, before = lb.Monitor(model).fit(X), model.get_weights()
    expected = monitor.score(X)
    model.set_weights([2 * w for w in before])
    monitor.save(tmp_path / "m")
    for use in (lambda: monitor.score(X), lambda: lb.Monitor.load(tmp_path / "m", model)):
        with pytest.raises(lb.InputError, match="the weights differ"):
            use()
    model.set_weights(before)
    np.testing.assert_array_equal(lb.Monitor.load(tmp_path / "m", model).score(X), expected)


def fingerprint(model):
    form, shape = as_model(model), model.input_shape[1:]
    return form.tried_on(form.inputs(np.abs(X[:, : shape[0]]))).fingerprint(shape)


def test_the_fingerprint_sees_into_code_and_bears_upgrades(dense, keras):
    layers = keras.layers
    dense()  # Each head draws its seed from the state that the model before it left.
    one, same, other = (
        fingerprint(dense(layers.Lambda(f), layers.Dense(3)))
        for f in (lambda x: x * 2, lambda x: x + x, lambda x: x * 2.1)
    )
    assert one.difference(same) is None
    assert "other values" in one.difference(other)
    assert one.difference(replace(same, structure="respelt", version="9.0")) is None
    assert one.difference(replace(other, structure="respelt", version="9.0"))


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_saving_keeps_the_fingerprint_of_sequence_layers(keras, tmp_path, suffix):
    layers, start = keras.layers, keras.Input((5,))
    x = layers.LayerNormalization()(layers.Embedding(9, 4, mask_zero=suffix == "keras")(start))
    x = layers.Add()([x, layers.MultiHeadAttention(2, 2)(query=x, value=x)])
    x = layers.TimeDistributed(layers.Dense(3, layers.LeakyReLU(0.2)))(layers.Dropout(0.1)(x))
    model = keras.Model(start, layers.Dense(2)(layers.Bidirectional(layers.GRU(3))(x)))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.save(tmp_path / f"m.{suffix}")
    assert fingerprint(lb.load_model(tmp_path / f"m.{suffix}")) == fingerprint(model)


def test_long_attention_gets_batches_no_larger_than_predicts(keras):
    layers, start = keras.layers, keras.Input((1024,))
    x = layers.Embedding(9, 8)(start)
    x = layers.GlobalAveragePooling1D()(layers.MultiHeadAttention(1, 4)(x, x))
    form = as_model(keras.Model(start, layers.Dense(2)(x)))
    assert batch_size(form.reader((1024,), [form.head((1024,))])) <= 32


def test_a_layer_inside_time_distributed_is_named_as_unsupported(keras):
    inner = keras.Sequential([keras.layers.Dense(3, name="inner")])
    model = keras.Sequential(
        [keras.Input((2, 3)), keras.layers.TimeDistributed(inner, name="steps")]
    )
    with pytest.raises(lb.InputError, match=r"inside 'steps', a TimeDistributed.*Name 'steps'"):
        lb.activations(model, X.reshape(-1, 2, 3), ["inner"])


def test_a_token_beyond_the_vocabulary_is_named(keras, cli, plain_page):
    layers = keras.layers
    stack = [layers.Embedding(50, 4), layers.Flatten(), layers.Dense(8, "relu"), layers.Dense(2)]
    keras.Sequential([keras.Input((6,)), *stack]).save("m.keras")
    tokens = np.random.default_rng(0).integers(50, size=(80, 6))
    np.save("x.npy", tokens)
    tokens[63, 3] = 55
    np.save("new.npy", tokens)
    assert cli("analyze m.keras x.npy --out a --features 1") == 0
    for line in ("check a new.npy", "analyze m.keras new.npy --out b"):
        assert cli(line) == 2
        assert "rejects row 63 of new.npy" in cli.err
        assert "55 is not in [0, 50)" in cli.err


def test_a_frame_is_read_by_the_names_seen_at_fitting(dense, keras, tmp_path):
    model, frame = (
        dense(keras.layers.Dense(3)),
        pd.DataFrame(X * np.arange(1, 7), columns=list("abcdef")),
    )
    lb.Monitor(model).fit(frame).save(tmp_path / "m")
    monitor, turned = lb.Monitor.load(tmp_path / "m", model), frame[list("fedcba")]
    turned.to_csv(tmp_path / "turned.csv", index=False)
    for x in (turned, turned.assign(note="text"), lb.load_inputs(tmp_path / "turned.csv")):
        np.testing.assert_allclose(monitor.score(x), monitor.score(frame.to_numpy()), atol=1e-4)
    with pytest.raises(lb.InputError, match="lacks the column 'b'"):
        monitor.score(frame.rename(columns={"b": "bb"}))


OTHER_BACKEND = """
import os, sys, numpy as np, latentbn as lb
from latentbn.cli.main import main
try:
    lb.load_model("m.keras")
except lb.InputError as error:
    print(error)
status = main("check a x.npy".split())
import tensorflow as tf
coarse = tf.config.experimental.tensor_float_32_execution_enabled()
print(status, coarse, os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
"""


def test_commands_choose_their_backend_and_gpu_settings_and_the_library_asks(
    dense, keras, cli, plain_page
):
    dense(keras.layers.Dense(3)).save("m.keras")
    np.save("x.npy", -X[:40])
    with pytest.warns(lb.LatentbnWarning):
        lb.analyze("m.keras", X, "a", n_features=1)
    clean = {k: v for k, v in os.environ.items() if "TF32" not in k and "GROWTH" not in k}
    done = subprocess.run(
        [sys.executable, "-c", OTHER_BACKEND],
        env=clean | {"KERAS_BACKEND": "jax"},
        capture_output=True,
        text=True,
        encoding="utf-8",
    )
    assert "Keras is set to jax. Set KERAS_BACKEND=tensorflow" in done.stdout
    assert done.stdout.endswith("0 False true\n"), done.stderr


def test_library_users_are_told_of_tf32(dense_model, rows, monkeypatch):
    from latentbn.models.keras.backend import tf

    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["a GPU"])
    monkeypatch.setattr(tf.config.experimental, "tensor_float_32_execution_enabled", lambda: True)
    with pytest.warns(lb.LatentbnWarning, match="NVIDIA_TF32_OVERRIDE=0"):
        lb.Abstraction(dense_model).fit(rows)

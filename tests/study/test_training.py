import numpy as np
import pytest

import latentbn as lb
from latentbn.study import datasets
from latentbn.study.training import (
    Recipe,
    augment,
    build_cnn,
    fold_normalisation,
    train_cnn,
    training_record,
)


def test_folding_keeps_the_function_and_gives_the_papers_size():
    rng, model = np.random.default_rng(0), build_cnn("cifar10", for_training=True)
    for layer in model.layers:
        if layer.name.endswith("_norm"):
            layer.set_weights([rng.uniform(0.5, 1.5, w.shape) for w in layer.get_weights()])
    plain, x = fold_normalisation(model, "cifar10"), rng.random((4, 32, 32, 3))
    assert plain.count_params() == 890_410
    np.testing.assert_allclose(lb.logits(plain, x), lb.logits(model, x), atol=1e-4)


def test_augmenting_moves_a_dot_by_two_pixels_at_most():
    images = np.zeros((300, 11, 11, 1))
    images[:, 5, 5] = 1
    moved = augment(images, Recipe(1, flip=False), np.random.default_rng(0))
    places = np.argwhere(moved)
    assert len(places) == 300
    assert set(places[:, 1]) == set(places[:, 2]) == {3, 4, 5, 6, 7}


def test_training_resumes_from_its_checkpoints(digits, tmp_path):
    data = digits.x_train[:64], digits.y_train[:64]
    model, history = train_cnn("mnist", data, data, Recipe(2, flip=False), tmp_path)
    written = (tmp_path / "1.keras").stat().st_mtime_ns
    history.head(1).to_csv(tmp_path / "history.csv", index=False)
    _, resumed = train_cnn("mnist", data, data, Recipe(2, flip=False), tmp_path)
    assert model.count_params() == 312_202
    assert resumed["epoch"].tolist() == [1, 2]
    assert (tmp_path / "1.keras").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("dataset", "profile", "least"), [("mnist", "quick", 0.97), ("cifar10", "paper", 0.81)]
)
def test_bundled_model_scores_as_its_record_says(request, dataset, profile, least):
    if profile == "paper":
        request.getfixturevalue("full_data")
    data = datasets.load_images(dataset, profile)
    predicted = lb.logits(datasets.load_network(dataset, profile), data.x_test).argmax(axis=1)
    accuracy = np.mean(predicted == data.y_test)
    assert accuracy == pytest.approx(training_record(dataset)["test_accuracy"], abs=1e-3)
    assert accuracy >= least

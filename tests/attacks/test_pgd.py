import numpy as np
import pytest

import latentbn as lb
from latentbn.attacks.attack import Attacker
from latentbn.study import datasets


@pytest.fixture(scope="module")
def model(keras):
    keras.utils.set_random_seed(0)
    hidden = keras.layers.Dense(
        16, "tanh", kernel_initializer=keras.initializers.RandomNormal(0, 3)
    )
    return keras.Sequential([keras.Input((6,)), hidden, keras.layers.Dense(3)])


@pytest.fixture(scope="module")
def x():
    return np.random.default_rng(0).random((21, 6), "float32")


def both(model, x, **settings):
    for implementation in ("fast", "art_compiled"):
        np.random.seed(0)  # noqa: NPY002 (ART draws its random starts from it)
        yield lb.attack("pgdlinf", model, x, implementation=implementation, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_iter": 30},
        {"max_iter": 31, "batch_size": 10},
        {"eps": np.linspace(0.05, 0.3, 6), "eps_step": np.full(6, 0.05)},
        {"y": np.arange(21) % 3, "targeted": True},
        {"eps": np.inf, "clip_values": None},
        {"num_random_init": 2},
        {"norm": 1},
    ],
)
def test_pgd_gives_the_images_of_arts_own_loop(model, x, settings):
    settings = {"max_iter": 12, "eps": 0.2, "eps_step": 0.05} | settings
    np.testing.assert_array_equal(*both(model, x, **settings))


def test_whole_rounds_of_a_cycle_are_skipped(model, x):
    attacker, steps = Attacker("pgdlinf", model, (6,), eps_step=0.05, max_iter=1000), []
    gradient = attacker.classifier.weighted_loss_gradient
    attacker.classifier.weighted_loss_gradient = lambda *a: steps.append(1) or gradient(*a)
    attacker(x)
    assert 2 < len(steps) < 200


@pytest.mark.parametrize("dataset", ["mnist", "cifar10"])
def test_pgd_gives_arts_images_on_the_papers_networks(full_data, dataset):
    model, data = datasets.load_network(dataset, "paper"), datasets.load_images(dataset, "paper")
    np.testing.assert_array_equal(*both(model, data.x_test[:3]))


@pytest.mark.parametrize("name", ["fgsm", "pgdlinf", "pgdl2", "cwlinf", "cwl2", "deepfool"])
@pytest.mark.slow
def test_batches_side_by_side_give_the_same_inputs_as_in_turn(model, x, name):
    together, in_turn = (Attacker(name, model, (6,), batch_size=4) for _ in range(2))
    assert together.side_by_side
    in_turn.side_by_side = False
    np.testing.assert_array_equal(together(x), in_turn(x))


def test_batches_with_random_starts_take_turns(model):
    assert not Attacker("pgdlinf", model, (6,), num_random_init=1).side_by_side

"""Our time and memory beside a bare forward pass, pgmpy, stock ART, scikit-learn and a budget."""

import cProfile
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.gaussian_process import GaussianProcessClassifier, kernels

import latentbn as lb
from latentbn.attacks.attack import Attacker, attack_report
from latentbn.axes import principal_axes
from latentbn.inputs.arrays import spans
from latentbn.models.forms import runnable_form
from latentbn.models.keras.backend import keras, tf
from latentbn.models.keras.tracing import compiled
from latentbn.models.tap import BATCHES_AT_ONCE, Tap
from latentbn.paper.extraction import fit_extractor
from latentbn.paper.features import FeatureReader
from latentbn.paper.network import LayeredNetwork, fit_network
from latentbn.study.benchmarks import measure
from latentbn.study.benchmarks.measure import at_least, at_most, repeated_times, timed
from latentbn.study.data.datasets import LAYERS, load_images, load_network
from latentbn.svm import GaussianKernel, negative_log_evidence

BATCH_SIZES = (64, 128, 256, 512, 1024, 2048)
PGMPY_SAMPLE_ROWS = 200
ATTACKED_IMAGES = 32
RESNET_STAGES = ("conv3_block4_out", "conv4_block6_out", "conv5_block3_out")


def bare_forward(model: Any, x: np.ndarray) -> tuple[Callable[[np.ndarray], Any], int]:
    """A forward pass with nothing else, at the batch size that is fastest here.

    As in our own passes, a Keras model is compiled and runs two batches at a time.
    """
    if isinstance(model, keras.Model):
        graph = compiled(lambda batch: model(batch, training=False), x.shape[1:])
        step, at_once = lambda batch: graph(tf.constant(batch)).numpy(), BATCHES_AT_ONCE
    else:
        torch = runnable_form(model).xp
        step, at_once = torch.no_grad()(lambda batch: model(torch.from_numpy(batch))), 1

    def forward(rows: np.ndarray, size: int) -> Any:
        with ThreadPoolExecutor(at_once) as pool:
            return list(
                (pool.map if at_once > 1 else map)(step, (rows[s] for s in spans(len(rows), size)))
            )

    times = measure.best_times(
        {size: partial(forward, x[:4096], size) for size in BATCH_SIZES}, rounds=2
    )
    best = min(times, key=times.__getitem__)
    return partial(forward, size=best), best


@cache
def authors_forward() -> tuple[Callable[[np.ndarray], Any], str]:
    """The bare pass of the authors' model, and its name in the tables."""
    x = load_images("mnist", "paper").x_train
    forward, size = bare_forward(load_network("mnist", "paper"), x)
    return forward, f"forward pass, batches of {size}"


def beside_forward_pass(rounds: int = 3) -> pd.DataFrame:
    """Fitting, from a new object each time, scoring and comparing."""
    model, data = load_network("mnist", "paper"), load_images("mnist", "paper")
    x, new = data.x_train[:20_000], data.x_test
    forward, peer = authors_forward()
    bn, monitor = (
        lb.Abstraction(model, LAYERS).fit(x[:2000]),
        lb.Monitor(model, LAYERS).fit(x[:2000]),
    )
    fit = repeated_times(
        {"bare": lambda: forward(x), "ours": lambda: lb.Abstraction(model, LAYERS).fit(x)}, rounds
    )
    monitor.calibrate(x[2000:4000])
    works = {"probability": bn.probability, "bare": forward, "Monitor.score": monitor.score}
    works["Monitor.compare"] = monitor.compare
    score = repeated_times({name: partial(work, new) for name, work in works.items()}, rounds)
    rows = [at_most("Fit PCA on 20,000 inputs", peer, fit["ours"], fit["bare"], "s", 1.4)]
    rows += [
        at_most(f"{name} on 10,000 inputs", peer, score[name], score["bare"], "s", target)
        for name, target in (("probability", 1.1), ("Monitor.score", 1.1), ("Monitor.compare", 1.5))
    ]
    return pd.DataFrame(rows)


def _profiled(work: Callable[[], Any]) -> tuple[float, Callable[[Any], float]]:
    """The seconds in all, and a look-up of those spent in a function."""
    profiler = cProfile.Profile()
    total, _ = timed(partial(profiler.runcall, work))
    spent = {entry.code: entry.totaltime for entry in profiler.getstats()}
    return total, lambda function: spent[function.__code__]


def scoring_profile() -> pd.DataFrame:
    """Where the time of scoring goes. Reading is the network with our additions to its graph."""
    model, data = load_network("mnist", "paper"), load_images("mnist", "paper")
    x, new, rows = data.x_train[:1000], data.x_test[:5000], []
    bare, _ = timed(partial(authors_forward()[0], new))
    for name, score, reading in (
        ("probability", lb.Abstraction(model, LAYERS).fit(x).probability, FeatureReader.read),
        ("Monitor.score", lb.Monitor(model, LAYERS).fit(x).score, Tap.read),
    ):
        score(x[:2])  # to trace it
        total, spent = _profiled(partial(score, new))
        rows.append((name, bare, spent(reading) - bare, total - spent(reading)))
    steps = "forward pass", "projecting or pooling", "checks and tables"
    return pd.DataFrame(rows, columns=["work", *steps])


def fit_profile() -> pd.DataFrame:
    """Where the time of one fit goes. Storing is what reading adds to a bare pass just before."""
    model, x = load_network("mnist", "paper"), load_images("mnist", "paper").x_train[:20_000]
    bare, _ = timed(partial(authors_forward()[0], x))
    total, spent = _profiled(partial(lb.Abstraction(model, LAYERS).fit, x))
    seconds = {
        "forward pass": bare,
        "storing the activations": spent(Tap.read) - bare,
        "centring, scaling and projecting": spent(fit_extractor) - spent(principal_axes),
        "principal axes": spent(principal_axes),
        "intervals and tables": spent(fit_network),
    }
    seconds["tracing the graph, and checks"] = total - sum(seconds.values())
    return pd.DataFrame(seconds.items(), columns=["step", "seconds"])


def beside_pgmpy() -> pd.DataFrame:
    """Scoring and fitting on the real codes of 20,000 images."""
    x = load_images("mnist", "paper").x_train[:20_000]
    bn = lb.Abstraction(load_network("mnist", "paper"), LAYERS).fit(x)
    codes, theirs = bn.transform(x), bn.to_pgmpy()
    frame = pd.DataFrame(codes, columns=list(theirs.nodes))
    sample, found = frame.head(PGMPY_SAMPLE_ROWS).to_dict("records"), list[float]()
    works = {
        "our score": lambda: bn.network_.probability(codes),
        "their score": lambda: found.extend(map(theirs.get_state_probability, sample)),
        "our fit": lambda: LayeredNetwork(bn.network_.interval_counts).fit(codes),
        "their fit": lambda: type(theirs)(theirs.edges).fit(frame),
    }
    times = repeated_times(works, rounds=5)
    np.testing.assert_allclose(found[: len(sample)], bn.network_.probability(codes[: len(sample)]))
    scaled = times["their score"] * len(codes) / len(sample)
    rows = [
        at_least("Score 20,000 rows of codes", "pgmpy", times["our score"], scaled, "s", 3000),
        at_least("Fit the tables on them", "pgmpy", times["our fit"], times["their fit"], "s", 10),
    ]
    return pd.DataFrame(rows)


def beside_art(n_images: int = ATTACKED_IMAGES) -> pd.DataFrame:
    """Two attacks beside stock ART at its default iterations, on the same images in one batch."""
    model = load_network("mnist", "paper")
    x, rows = load_images("mnist", "paper").x_test[:n_images], []
    for name, target in (("deepfool", 40), ("cwl2", 80)):
        ours = Attacker(name, model, x.shape[1:])
        stock = Attacker(name, model, x.shape[1:], implementation="art")
        moved, (stock_seconds, reference) = ours(x), timed(partial(stock, x))
        seconds = repeated_times({name: partial(ours, x)})[name].median()
        work = f"{name} on {len(x)} images"
        row = at_least(work, "stock ART", seconds, stock_seconds, "s", target)
        for who, images in (("our", moved), ("art", reference)):
            report = attack_report(model, x, images)
            row |= {f"{who}_success": report["success_rate"], f"{who}_l2": report["mean_l2"]}
        as_good = row["our_success"] >= row["art_success"] and row["our_l2"] <= row["art_l2"]
        rows.append(row | {"met": row["met"] and as_good})
    return pd.DataFrame(rows)


def _peak_megabytes(work: Callable[[], Any]) -> float:
    with measure.measured(memory=True) as cost:
        work()
    return cost.peak_megabytes


def beside_gaussian_process() -> pd.DataFrame:
    """One evaluation of the evidence and its gradient, from a cold start, on 500 x 100."""
    x, y = make_classification(500, 100, n_informative=10, random_state=0)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    # The same kernel on both sides: a length scale of 10 is a relevance of 1/100.
    kernel = kernels.ConstantKernel() * kernels.RBF(np.full(100, 10.0)) + kernels.ConstantKernel()
    process = GaussianProcessClassifier(kernel, optimizer=None).fit(x, y)
    works: dict[str, Callable[[], Any]] = {
        "ours": partial(negative_log_evidence, x, 2 * y - 1, GaussianKernel(np.full(100, 0.01))),
        "peer": partial(process.log_marginal_likelihood, kernel.theta, eval_gradient=True),
    }
    times, peer = repeated_times(works, rounds=5), "scikit-learn's GP classifier"
    ours, theirs = map(_peak_megabytes, works.values())
    rows = [
        at_least("SVM evidence and gradient", peer, times["ours"], times["peer"], "s", 15),
        at_least("Its peak memory", peer, ours, theirs, "MB", 20),
    ]
    return pd.DataFrame(rows)


def _in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _fit_and_score(path: Path) -> tuple[float, float]:
    bn, x = (
        lb.Abstraction(load_network("mnist", "paper"), LAYERS),
        lb.load_inputs(path, scale=1 / 255),
    )
    return measure.with_peak_memory(lambda: bn.fit(x).probability(x))


def _fit_resnet(path: Path) -> tuple[float, float]:
    # Time and memory do not depend on the weights' values, so none are downloaded.
    bn = lb.Abstraction(keras.applications.ResNet50(weights=None), RESNET_STAGES, pooling="mean")
    return measure.with_peak_memory(lambda: bn.fit(lb.load_inputs(path, scale=1 / 255)))


def many_inputs(count: int = 600_000) -> pd.DataFrame:
    """Fit and score MNIST's training images, repeated up to `count`, and a tenth as many."""
    pixels = np.round(load_images("mnist", "paper").x_train * 255).astype(np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        path, measured = Path(folder) / "inputs.npy", []
        for size in (count // 10, count):
            np.save(path, np.resize(pixels, (size, *pixels.shape[1:])))
            measured.append(_in_new_process(_fit_and_score, path))
    (small_seconds, _), (seconds, memory) = measured
    work, tenth = f"Fit and score {count:,} inputs", f"{count // 10:,} inputs"
    rows = [
        at_most(work, tenth, seconds, small_seconds, "s", 11),
        at_most("Its peak memory, beyond the mapped file", "the budget", memory, 3, "GB", 1),
    ]
    return pd.DataFrame(rows)


def one_pass() -> pd.DataFrame:
    """What 38,000 more inputs add to `analyze`, beside a bare forward pass over as many."""
    model, x = load_network("mnist", "paper"), load_images("mnist", "paper").x_train[:40_000]
    (forward, peer), seconds = authors_forward(), {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for count in (40_000, 2_000):  # The larger first, so that warming up counts against us.
            np.save(path := Path(folder) / f"{count}.npy", x[:count])
            seconds[count], _ = timed(partial(lb.analyze, model, path, Path(folder) / "analysis"))
    added, (bare, _) = seconds[40_000] - seconds[2_000], timed(partial(forward, x[2_000:]))
    row = at_most("analyze, from 2,000 to 40,000 inputs", peer, added, bare, "s", 2.2)
    return pd.DataFrame([row])


def wide_layers(count: int = 2_000) -> pd.DataFrame:
    """Fit three pooled stages of a ResNet-50 on random images of 224 x 224."""
    with tempfile.TemporaryDirectory() as folder:
        path, rng = Path(folder) / "inputs.npy", np.random.default_rng(0)
        np.save(path, rng.integers(256, size=(count, 224, 224, 3), dtype=np.uint8))
        _, memory = _in_new_process(_fit_resnet, path)
    work = f"ResNet-50, {count:,} inputs: peak memory"
    return pd.DataFrame([at_most(work, "the budget", memory, 4, "GB", 1)])

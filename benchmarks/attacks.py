"""Each attack beside its counterpart in ART or Foolbox, on the same images.

uv run --group peers python benchmarks/attacks.py MODEL DATA --eps 0.3 [--norm l2] [--only cw-l2]

MODEL takes pixels in [0, 1] and ends in a softmax that is a layer of its own.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from robot import engine
from robot.base.records import Array
from robot.data.dataset import Request
from robot.data.loading import load_dataset
from robot.data.splits import three_splits
from robot.engine import keras
from robot.methods import registry
from robot.methods.attacks.minimal import MinimalAttack
from robot.models.adapter import Classifier
from robot.models.inputs import InputConvention
from robot.models.loading import load_model
from robot.threats.balls import Ball, distance

Peer = Callable[[Array, Array], Array]


def peers(logits: Any, threat: Ball, count: int) -> Iterator[tuple[str, str, Peer]]:
    """`(our attack, the counterpart's name, the counterpart)`, at matching budgets."""
    import foolbox
    import tensorflow as tf
    from art.attacks import evasion
    from art.estimators.classification import TensorFlowV2Classifier

    graph = tf.function(lambda x: logits(x, training=False), reduce_retracing=True)
    classes, shape = logits.output_shape[1], logits.input_shape[1:]
    art_model = TensorFlowV2Classifier(
        lambda x, training=False: graph(x),
        classes,
        shape,
        loss_object=keras.losses.CategoricalCrossentropy(from_logits=True),
        clip_values=(0, 1),
    )
    foolbox_model = foolbox.TensorFlowModel(graph, bounds=(0, 1))
    norm = np.inf if threat.norm == "linf" else 2
    ball = {"norm": norm, "eps": threat.eps, "batch_size": count}

    def art(kind: Any, **options: Any) -> Peer:
        return lambda x, y: kind(art_model, **options).generate(x, np.eye(classes, dtype="f")[y])

    def fool(attack: Any) -> Peer:
        return lambda x, y: attack(foolbox_model, tf.constant(x), tf.constant(y), epsilons=None)[0]

    def art_jsma(x: Array, y: Array) -> Array:
        runner_up = np.argsort(graph(x), axis=1)[:, -2]
        options = {"theta": 1.0, "gamma": 0.1, "batch_size": count, "verbose": False}
        return art(evasion.SaliencyMapMethod, **options)(x, runner_up)

    quiet = {**ball, "verbose": False}
    apgd = partial(
        art,
        evasion.AutoProjectedGradientDescent,
        eps_step=2 * threat.eps,
        nb_random_init=1,
        **quiet,
    )
    pgd = {"eps_step": threat.eps / 6, "max_iter": 10, "num_random_init": 1}
    fmn = foolbox.attacks.LInfFMNAttack if threat.norm == "linf" else foolbox.attacks.L2FMNAttack
    yield "fgsm", "ART FGSM", art(evasion.FastGradientMethod, **ball)
    yield "pgd", "ART PGD", art(evasion.ProjectedGradientDescent, **pgd, **quiet)
    yield "apgd-ce", "ART APGD-CE", apgd(loss_type="cross_entropy")
    yield "apgd-t", "ART APGD-DLR", apgd(loss_type="difference_logits_ratio")
    yield "fab-t", "Foolbox FMN", fool(fmn(steps=900))
    yield "square", "ART Square", art(evasion.SquareAttack, max_iter=5000, nb_restarts=1, **quiet)
    yield "cw-l2", "Foolbox C&W", fool(foolbox.attacks.L2CarliniWagnerAttack(steps=1000))
    yield "cw-linf", "Foolbox FMN", fool(foolbox.attacks.LInfFMNAttack(steps=1000))
    yield "cw-l0", "Foolbox FMN", fool(foolbox.attacks.L0FMNAttack(steps=1000))
    yield "jsma", "ART JSMA", art_jsma


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--eps", type=float, required=True)
    parser.add_argument("--norm", choices=["linf", "l2"], default="linf")
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--only", nargs="*")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    engine.start()
    keras.utils.set_random_seed(0)

    model, threat = load_model(options.model).model, Ball(options.norm, options.eps)
    classifier = Classifier(model, InputConvention(), "softmax")
    test = three_splits(load_dataset(options.data, Request()))["test"].sample(options.samples)
    correct = test.take(classifier.predict(test.images()) == test.labels)
    seeds, labels = correct.images(), correct.labels

    def cells(attack: Any, run: Callable[[], Array]) -> str:
        """Everyone's images get the same verdict."""
        began = time.perf_counter()
        images = np.asarray(run(), np.float32)
        seconds = time.perf_counter() - began
        if not isinstance(attack, MinimalAttack):
            held = classifier.judge(images, seeds, threat)[1] == labels
            return f"{held.sum() / len(test):.1%} | {seconds:.0f}"
        broken = classifier.predict(images) != labels
        # A failure counts as infinitely far, or giving up on hard images would look good.
        median = np.median(np.where(broken, distance(images, seeds, attack.norm), np.inf))
        return f"{median:.3g} ({broken.mean():.0%}) | {seconds:.0f}"

    def ours(attack: Any) -> Array:
        return attack.generate(classifier, seeds, labels, threat, np.random.default_rng(0)).images

    print(f"{len(test)} images, {threat.describe()}: robust accuracy, or median distance (success)")
    print("| Attack | robot | s | Counterpart | Theirs | s |\n" + "| --- " * 6 + "|")
    logits = keras.Model(model.inputs[0], model.layers[-1].input)
    for name, peer_name, peer in peers(logits, threat, len(seeds)):
        if not options.only or name in options.only:
            attack, _ = registry.resolve("attack", name, {})
            row = f"| `{name}` | {cells(attack, partial(ours, attack))} | {peer_name} |"
            print(row, cells(attack, partial(peer, seeds, labels)), "|", flush=True)


if __name__ == "__main__":
    main()

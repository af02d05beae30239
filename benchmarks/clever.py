"""CLEVER beside the distances at which Carlini and Wagner's attacks really change the class."""

import numpy as np
from bundled import subject

from robot import metrics
from robot.methods.attacks.carlini_wagner import CarliniWagnerL2, CarliniWagnerLinf
from robot.metrics import ald

IMAGES = 30


def main() -> None:
    print("| Model | Norm | Median CLEVER | Median attack | Attack succeeds | Nearer than CLEVER |")
    for model in ("lenet5-mnist", "mnist-strided"):
        own = subject(model)
        images = own.train.sample(IMAGES).images()
        classes = own.classifier.predict(images)
        for attack in (CarliniWagnerL2(), CarliniWagnerLinf()):
            scores = metrics.clever(own.classifier, images, attack.norm).scores
            rng = np.random.default_rng(0)
            found, succeeded = attack.attack(own.classifier, images, classes, rng)
            pairs = zip(found[:, None], images[:, None], strict=True)
            distances = np.array([ald(*pair, attack.norm, relative=False) for pair in pairs], float)
            distances[~succeeded] = np.inf
            medians = f"{np.nanmedian(scores):.3g} | {np.median(distances):.3g}"
            counts = f"{succeeded.sum()} | {(distances < scores).sum()}"
            print(f"| {model} | {attack.norm} | {medians} | {counts} |", flush=True)


if __name__ == "__main__":
    main()

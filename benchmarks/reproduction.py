"""The experiments of Coatney (2020), with the published figures beside ours.

    python benchmarks/reproduction.py --data FOLDER

FOLDER holds MNIST/raw, or MNIST is downloaded into it. An interrupted call resumes.

Within a seed all heads share the data and initial weights. It also prints precision, confusion matrices and learned
mixes.
"""

from pathlib import Path

from reproduction_mixture import reproduce_mixture
from reproduction_mnist import reproduce_mnist
from reproduction_theory import reproduce_theory
from trials import parser

PARTS = ("theory", "mixture", "mnist")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--data", type=Path, default=Path("datasets"), metavar="FOLDER")
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = arguments.parse_args()
    options.images.mkdir(parents=True, exist_ok=True)
    if "theory" in options.parts:
        reproduce_theory(options.images)
    if "mixture" in options.parts:
        reproduce_mixture(options.runs / "mixture", options.images)
    if "mnist" in options.parts:
        reproduce_mnist(options.runs / "mnist", options.data)


if __name__ == "__main__":
    main()

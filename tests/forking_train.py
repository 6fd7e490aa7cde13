"""rs-train with forked ranks, which spares each of them the import of torch."""

import multiprocessing

import rs_lightning.run.pipeline  # noqa: F401
from rs_lightning.commands import train

FORKING = multiprocessing.get_context("fork")


def main(words=None):
    multiprocessing.get_context = lambda method=None: FORKING
    train.main(words)


if __name__ == "__main__":
    main()

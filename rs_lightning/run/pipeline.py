"""A whole run. rs-train calls this on every rank, and `TableClassifier` with rows of its own and no folder."""

from rs_lightning.config.settings import Config
from rs_lightning.data.source import Source
from rs_lightning.run.console import print_data
from rs_lightning.run.data import load_data
from rs_lightning.run.evaluate import evaluate
from rs_lightning.run.fit import fit
from rs_lightning.run.folder import Folder
from rs_lightning.run.grouping import Network, choose, networks
from rs_lightning.run.model import build_model
from rs_lightning.run.ranks.cluster import leads, leave_ranks
from rs_lightning.run.save import save
from rs_lightning.run.start import open_start
from rs_lightning.run.tracking import tracked
from rs_lightning.run.values import Outcome, Start, Trained
from rs_lightning.stored.directory import REFITS


def run(config: Config, folder: Folder | None, source: Source | None = None) -> Outcome | None:
    """Only the first rank has an outcome. A run trains one network, or under head=grouped a few, and keeps the best."""
    start = open_start(config, folder)
    data = load_data(config, start, source)
    if folder and leads(config.trainer):
        print_data(data, brief=folder.sweep is not None)
    with tracked(config, folder) as trackers:
        fits = {each.name: _trained(each, start) for each in networks(config, data, folder, trackers)}
        leave_ranks(config.trainer)
        if not leads(config.trainer):
            return None
        scored = evaluate(config, choose(config, fits))
        result = save(config, scored, data, folder, trackers) if folder else None
    return Outcome(scored.model, result)


def _trained(network: Network, start: Start) -> Trained:
    """Where held-out rows are to be learned too, a new network learns them, for as long as validation chose."""
    config, data, folder = network.config, network.data, network.folder
    rounds = [fit(config, build_model(config, start, data), data, folder, network.trackers)]
    for name in Trained._fields[1:]:
        if more := data.more.get(name):
            own = folder and folder.within(REFITS, name)
            rounds.append(fit(config, build_model(config, start, more), more, own, like=rounds[0]))
        else:
            rounds.append(rounds[-1])
    return Trained(*rounds)

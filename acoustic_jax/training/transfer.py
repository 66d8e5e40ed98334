"""Starting from another run's weights (`init_from`), and freezing layers (`train.freeze`)."""

import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from acoustic_jax.config import build
from acoustic_jax.errors import UserError, listing
from acoustic_jax.io.files import is_pretrained
from acoustic_jax.io.tables import canonical
from acoustic_jax.runs.trained import load_trained
from acoustic_jax.runs.workdir import on_disk, read_run
from acoustic_jax.system import System, Variables
from acoustic_jax.training.steps import Learner, matches


def check_source(source: str) -> None:
    """Raises a `UserError` unless `init_from` is a workdir."""
    with on_disk(source) as (folder, _):
        read_run(folder)


def transfer(config: ConfigDict, system: System, fresh: Variables) -> Variables:
    """The best variables of `init_from`; the heads stay `fresh` if the classes are other ones."""
    source = config.init_from
    run, _, weights, *_ = load_trained(source)
    trained = flatten_dict(jax.device_get(weights))
    new_heads = list(map(canonical, run.classes)) != list(map(canonical, system.task.classes))
    variables = flatten_dict(fresh)
    wanted = [path for path in variables if not (new_heads and path[1].endswith("head"))]
    if unfit := [p for p in wanted if p not in trained or trained[p].shape != variables[p].shape]:
        names = listing(dict.fromkeys("/".join(path[1:-1]) for path in unfit), 5)
        hint = "; set init_from to another run, or to nothing" if is_pretrained(source) else ""
        raise UserError(
            f"init_from {source} is another model; these layers do not fit: {names}{hint}"
        )
    heads, policy = [path for path in wanted if path[1].endswith("head")], build(config, "policy")
    trained |= {path: policy.adapt_head(system.frontend, trained[path]) for path in heads}
    return unflatten_dict(variables | {path: trained[path] for path in wanted})


def check_frozen(learner: Learner, variables: Variables) -> None:
    """Raises a `UserError` if `train.freeze` has a glob that matches nothing, or freezes all."""
    paths = flatten_dict(variables["params"])
    for pattern in learner.frozen:
        if not any(matches(path, [pattern]) for path in paths):
            layers = listing(variables["params"], 30)
            raise UserError(f"train.freeze: {pattern!r} matches no layer; there are {layers}")
    if not learner.trainable(variables):
        raise UserError("train.freeze leaves nothing to train")

"""Score a path of models on a separate validation set."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from logitmill.encoding.recipe import Roles
from logitmill.engine.budget import Needs
from logitmill.errors import Error
from logitmill.fitting.folds import Holdout
from logitmill.kernels.columns import Array
from logitmill.objective.sums import Evaluation, Request
from logitmill.scoring.encoder import Encoded
from logitmill.scoring.prediction import Resources, encoded, scan
from logitmill.sources.inputs import checked_roles, column_types
from logitmill.training.session import Session


def _roles(holdout: Holdout, training: Roles) -> Roles:
    own = checked_roles(label=holdout.y, weight=holdout.sample_weight, offset=holdout.offset, trials=holdout.trials)
    for role in ("label", "weight", "offset", "trials"):
        given = getattr(training, role)
        if getattr(own, role) is None and isinstance(given, str):
            own = replace(own, **{role: given})
        elif getattr(own, role) is None and given is not None and role != "weight":
            raise Error(f"The {role} was given as an array, so Holdout needs its own too.")
    return own


def holdout_losses(session: Session, holdout: Holdout, coef: Array | None) -> Array:
    """The mean log-loss of each model in `coef`. With None, only check that the data can be opened."""
    settings, learned = session.settings, session.learned
    roles, resources = _roles(holdout, session.recipe.roles), Resources(settings.memory_limit, settings.n_jobs)
    held = 0 if coef is None else 3 * coef.nbytes + sum(piece.nbytes for piece in learned.sample)
    types, needs = column_types(session.recipe, session.data.source, {}), Needs(held)
    if coef is not None:
        session.data.close()  # Its cache gives way to this reader.
    with encoded(
        learned.encoding, learned.classes, holdout.data, roles, resources, lambda _: needs, column_types=types
    ) as data:
        if coef is None:
            return np.empty(0)
        evaluation = Evaluation([Request(each) for each in coef], learned.encoding.frame, gradient=False)

        def sums(item: Encoded) -> Array:
            batch = item.batch
            return np.append(evaluation.of(batch)[0], len(batch) if batch.weight is None else batch.weight.sum())

        with closing(scan(data, sums)) as parts:
            total = sum(parts, np.zeros(len(coef) + 1))
    if not total[-1]:
        raise Error("The Holdout data has no labelled rows.")
    return np.asarray(total[:-1] / total[-1])

"""What standard errors and Firth's correction can be given for, and the memory that they take."""

from logitmill.encoding.recipe import Roles
from logitmill.engine.budget import Needs
from logitmill.errors import Error, warn
from logitmill.kernels.tiles import TILE
from logitmill.sources.base import MIB
from logitmill.training.session import Session
from logitmill.training.settings import Settings

MOST_COEFFICIENTS = 5000  # Their Hessian takes 200 MB, and some seconds to invert.
_ROW_SCRATCH = 12 * MIB  # A few copies of one stretch of rows.


def check_roles(settings: Settings, roles: Roles) -> None:
    """Refuse errors that the weights would make wrong, before any data is read."""
    if settings.std_errors is None:
        return
    if roles.weight is not None or settings.class_weight is not None:
        if settings.weight_type is None:
            raise Error(
                "Standard errors depend on what the weights mean. Set weight_type='frequency' if a weight of 3 is the "
                "row three times, or weight_type='sampling' for survey, downsampling and class weights."
            )
        if settings.weight_type == "sampling" and settings.std_errors == "model":
            raise Error("std_errors='model' would be wrong with weight_type='sampling'. Use std_errors='robust'.")
    if roles.group is not None and settings.std_errors == "model":
        warn("std_errors='model' takes no notice of groups. For clustered errors, use std_errors='robust'.")


def cluster_count(session: Session) -> int:
    groups = session.learned.groups
    return len(groups) if groups is not None and session.settings.std_errors == "robust" else 0


def reserve(session: Session) -> None:
    """Make room for a full Hessian and the clusters' sums, or refuse."""
    settings, learned, groups = session.settings, session.learned, cluster_count(session)
    outputs, what = learned.classes.outputs, "Firth's correction" if settings.firth else "standard errors"
    count = (len(learned.encoding.term_slots) + learned.encoding.centred) * outputs
    if count > MOST_COEFFICIENTS:
        raise Error(
            f"The model has {count:,} coefficients, and the limit for {what} is {MOST_COEFFICIENTS:,}, because their "
            "Hessian grows with the square. Use min_count, hashed or exclude on the largest columns, or leave out "
            f"{'firth' if settings.firth else 'std_errors'}."
        )
    if groups == 1:
        raise Error(f"Clustered errors need two or more groups, and {session.recipe.roles.title('group')} has one.")
    size = learned.encoding.n_slots * outputs
    square, table = 8 * size**2, 8 * size * groups
    sums = square * (2 if settings.std_errors == "robust" and not groups else 1)
    keys = 0 if learned.groups is None else 3 * learned.groups.nbytes + 40 * len(learned.groups)
    by_row = 8 * (4 * outputs + 4 + 6 * bool(groups)) * session.data.batch_rows
    by_row += 32 * TILE * size * (settings.firth or bool(groups))  # Copies of the fewest rows of the design matrix.
    # Each thread has the sums of its batch and of its shard, and finished shards wait for their turn.
    # The allocator keeps about one more of the clusters' tables for each, as their sizes vary.
    needs = Needs(7 * square + 2 * table + keys, 3 * sums + 4 * table + by_row + _ROW_SCRATCH)
    session.reserve(needs, f"{what} of {count:,} coefficients" + f" in {groups:,} groups" * bool(groups))

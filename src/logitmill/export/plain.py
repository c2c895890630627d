"""A model as JSON."""

import json

from logitmill.export.description import describe
from logitmill.model.parts import Model


def to_json(model: Model) -> str:
    """Numbers are written with enough digits to be read back exactly."""
    return json.dumps(describe(model), allow_nan=False)

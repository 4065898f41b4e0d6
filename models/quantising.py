"""FP8 and int8: calibrated and scored when a model is made, and refused where they cost too much."""

from collections.abc import Sequence

from .encoders.bert import Bert
from .errors import InputError
from .model import Model
from .network import Network

LOW_PRECISIONS = ("fp8", "int8")
MOST_F1_LOST = 0.003


def calibrated(model: Model, texts: Sequence[str]) -> Model:
    """The same model, whose encoder now knows how large its activations get on these texts."""
    encoder = model.network.encoder
    if isinstance(encoder, Bert):
        with encoder.observing():
            model.tables(texts)
    return model


def simulated(model: Model, precision: str) -> Model | None:
    """A calibrated model with this precision's rounding, on its own device. None if its encoder has no such form."""
    plain = model.network
    if not isinstance(plain.encoder, Bert):
        return None
    network = Network(model.tokenizer, plain.encoder.lowered(precision), plain.stack, plain.head)
    return Model(model.config, network, model.id, model.precision)


def check_gate(model: Model, precision: str) -> None:
    if precision not in LOW_PRECISIONS:
        return
    lost = model.config.f1_lost.get(precision)
    if lost is None:
        cause = (
            "was never calibrated for it: that takes a BERT-family encoder and `spanmill train` or `spanmill distill`"
        )
    elif lost > MOST_F1_LOST:
        cause = f"loses {100 * lost:.2f} F1 by it on its dev set, and the limit is {100 * MOST_F1_LOST:.1f}"
    else:
        return
    raise InputError(f"{precision} is refused: model {model.id} {cause}; use --precision auto")

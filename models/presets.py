"""The paradigms: each name is a preset over parts that combine freely."""

import difflib
from typing import Any

from .errors import InputError

DEFAULT_ENCODER = "google-bert/bert-base-chinese"

_SPACES = {"kind": "spaces"}
_SEGMENTS = {"kind": "segments"}
_CHARACTERS = {"kind": "characters"}
_WORDS = {"kind": "words"}
_HIGHWAY = {"kind": "highway"}


def _preset(head: str, *layers: dict[str, Any], **rest: Any) -> dict[str, Any]:
    return {"encoder": {"kind": "transformer"}, "layers": [_SPACES, *layers], "head": {"kind": head}} | rest


PRESETS: dict[str, dict[str, Any]] = {
    "crf": _preset("crf"),
    "softmax": _preset("softmax"),
    "global-pointer": _preset("global_pointer"),
    "efficient-global-pointer": _preset("efficient_global_pointer"),
    "additive": _preset("additive"),
    "biaffine": _preset("biaffine"),
    "boundary-smoothing": _preset("biaffine") | {"head": {"kind": "biaffine", "smoothing": 0.2}},
    "span": _preset("span"),
    "w2ner": _preset("w2ner"),
    "mrc": _preset("mrc"),
    "mrc-crf": _preset("mrc_crf"),
    "lear": _preset("lear"),
    "segment-crf": _preset("crf", _SEGMENTS),
    "segment-mrc-crf": _preset("mrc_crf", _SEGMENTS),
    "bilstm-crf": _preset("crf", _WORDS, {"kind": "bilstm"}, encoder=_CHARACTERS),
    "idcnn-crf": _preset("crf", _WORDS, {"kind": "idcnn"}, encoder=_CHARACTERS),
    "bert-bilstm-crf": _preset("crf", {"kind": "bilstm"}),
    "bert-idcnn-crf": _preset("crf", {"kind": "idcnn"}),
    "lattice-lstm": _preset("crf", {"kind": "lattice"}, encoder=_CHARACTERS),
    "gcn-crf": _preset("crf", {"kind": "gcn"}),
    "multi-task": _preset("crf", tasks={}),
    "cross-domain": _preset("crf", tasks={"select_by_similarity": True, "default_auxiliary": False}),
    "multi-task-mrc": _preset("mrc_crf", tasks={}),
    "adversarial": _preset("crf", _HIGHWAY, tasks={"adversarial": True}),
    "adversarial-mrc": _preset("mrc_crf", _HIGHWAY, tasks={"adversarial": True}),
}


def preset(paradigm: str, **overrides: Any) -> dict[str, Any]:
    """The fields of a `Recipe`. An override of None is ignored, and a mapping refines the preset's own.

    A string for `encoder` is a hub name or a folder. A mapping with another `kind` replaces the part.
    """
    if paradigm not in PRESETS:
        near = difflib.get_close_matches(paradigm, PRESETS, n=3) or PRESETS
        raise InputError(f"unknown paradigm {paradigm!r}; choose from {', '.join(near)}")
    if isinstance(overrides.get("encoder"), str):
        overrides["encoder"] = {"kind": "transformer", "name": overrides["encoder"]}
    fields = {"paradigm": paradigm, **PRESETS[paradigm]}
    for name, value in overrides.items():
        own = fields.get(name)
        if isinstance(value, dict) and isinstance(own, dict) and value.get("kind") in (None, own.get("kind")):
            fields[name] = own | value
        elif value is not None:
            fields[name] = value
    return fields

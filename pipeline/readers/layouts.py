"""The layouts of labelled JSON and Parquet. Each turns one record, with lower-case keys, into text and labels."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from .offsets import BadRecord, Label, plain_label, type_name, whole_number
from .tokens import Tokens, tag_runs

Fields = Mapping[str, Any]
Labelled = tuple[str, list[Label]] | None  # None for a task that nobody has labelled

_TEXT = ("text", "context", "content", "data", "sentence")
_TOKENS = ("tokens", "sentence", "words")
_TAGS = ("ner_tags", "tags", "ner", "labels", "label")
_ENTITIES = ("entities", "entity_mentions", "label", "labels", "spans", "ner", "annotations")
_TYPE = ("type", "label", "entity_type", "labels")
_MENTION = ("text", "entity", "mention")
_OFFSETS = (("start", "end"), ("start_offset", "end_offset"), ("start_char", "end_char"), ("start_idx", "end_idx"))
_OURS = itemgetter("type", "spans")
_NOT_LABELS = ("relations", "comments", "predictions", "drafts", "tokens")


def folded(record: Fields) -> Fields:
    keys = "".join(record)
    return record if keys.islower() and " " not in keys else {key.strip().lower(): record[key] for key in record}


def recognise(record: Fields) -> str:
    if isinstance(record.get("data"), dict) or is_json_min(record):
        return "label-studio"
    if _tokens_key(record):
        if any(_list_of(record.get(key), (str, int)) for key in _TAGS):
            return "huggingface"
        entities = _entities(record)
        if not entities and "words" in record and not any(key in record for key in _ENTITIES):
            return "words"
        if entities and "index" in entities[0]:
            return "w2ner"
        if not (entities and "token_start" in entities[0]):  # Prodigy has tokens, but counts characters
            return "tokens"
    if isinstance(record.get("label"), dict):
        return "cluener"
    entities = _entities(record)
    first = folded(entities[0]) if entities and isinstance(entities[0], dict) else {}
    if "span" in first and _list_of(first["span"] or [""], str):
        return "cail"
    if "start_idx" in first:
        return "cmeee"
    return "doccano" if "start_offset" in first or (entities and not first) else "spanmill"


def is_json_min(record: Fields) -> bool:
    """Label Studio's JSON-MIN has a record for each annotation of a task, the newest first."""
    return "lead_time" in record and "annotation_id" in record


def _list_of(value: Any, kind: type | tuple[type, ...]) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)


def _tokens_key(record: Fields) -> str | None:
    for key in _TOKENS:
        if _list_of(record.get(key), str) or (record.get(key) == [] and not record.get("text")):
            return key
    return None


def _first(record: Fields, keys: Sequence[str], what: str) -> Any:
    for key in keys:
        if record.get(key) is not None:
            return record[key]
    raise BadRecord(f"no {what} among the keys {', '.join(map(repr, record))}; name it {keys[0]!r}")


def _text(record: Fields) -> str:
    if record.get("text", "") is None:
        return ""
    text = _first(record, _TEXT, "text")
    if not isinstance(text, str):
        raise BadRecord(f"the text is {str(text)[:40]}, not a string; see the formats in docs/data.md")
    return text


def _tokens(record: Fields) -> Tokens:
    tokens = record[_tokens_key(record) or ""] if _tokens_key(record) else _first(record, _TOKENS, "list of tokens")
    if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
        raise BadRecord("the tokens must be a list of strings")
    text = record.get("text")
    return Tokens(tokens, text if isinstance(text, str) else None)


def _entities(record: Fields) -> list[Any]:
    """A record's entities. One that has none must not hold what look like entities under another key."""
    for key in _ENTITIES:
        if _list_of(record.get(key), (dict, list)):
            return record[key]
    for key, value in record.items():
        if key in _ENTITIES and value:
            raise BadRecord(
                f"{key!r} is {str(value)[:40]!r}, not a list of entities; export the spans that were marked"
            )
        if _are_regions(value):
            return _regions(record)
        if key not in _NOT_LABELS and _list_of(value, (dict, list)) and not any(key in record for key in _ENTITIES):
            raise BadRecord(f"{key!r} is no known key; if it holds the entities, name it 'entities'")
    return []


def _are_regions(value: Any) -> bool:
    return _list_of(value, dict) and {"start", "end", "labels"} <= value[0].keys()


def _regions(record: Fields) -> list[Any]:
    """JSON-MIN has a list for each of the project's controls, under that control's name."""
    return [region for value in record.values() if _are_regions(value) for region in value]


def _labels(entity: Any, inclusive: bool = False) -> list[Label]:
    """`[start, end, type]`, or an object with a type and either spans or a start and an end."""
    if isinstance(entity, list) and len(entity) == 3 and not inclusive:
        return [plain_label(*entity)]
    if not isinstance(entity, dict):
        raise BadRecord(f"{str(entity)[:40]} is not an entity; write [start, end, type]")
    entity = folded(entity)
    pairs = entity.get("spans") or [(entity[start], entity.get(end)) for start, end in _OFFSETS if start in entity][:1]
    if not pairs:
        raise BadRecord(f"the entity {str(entity)[:60]} has no offsets; give 'spans': [[start, end]]")
    spans = tuple((whole_number(start), whole_number(end) + inclusive) for start, end in pairs)
    kinds = _first(entity, _TYPE, "entity type")
    mention = next((entity[key] for key in _MENTION if isinstance(entity.get(key), str)), None)
    return [(type_name(kind), spans, mention) for kind in (kinds if isinstance(kinds, list) else [kinds])]


def _characters(record: Fields, inclusive: bool = False) -> Labelled:
    if record.get("answer") in ("reject", "ignore") and "_task_hash" in record:  # Prodigy's
        return None
    entities = _entities(record)
    with suppress(KeyError, TypeError, ValueError):  # a quick way for the usual records of our own format
        if not inclusive and set(map(len, entities)) == {2}:
            return _text(record), [plain_label(start, end, kind) for kind, ((start, end),) in map(_OURS, entities)]
    return _text(record), [label for entity in entities for label in _labels(entity, inclusive)]


def _cluener(record: Fields) -> Labelled:
    return _text(record), [
        (type_name(kind), ((whole_number(start), whole_number(end) + 1),), mention)
        for kind, mentions in (record.get("label") or {}).items()
        for mention, places in mentions.items()
        for start, end in places
    ]


def _cail(record: Fields) -> Labelled:
    return _text(record), [
        plain_label(start, end, entity["label"])
        for entity in map(folded, _entities(record))
        for start, end in (span.split(";") for span in entity["span"])
    ]


def _label_studio(record: Fields) -> Labelled:
    if is_json_min(record):
        labels = [label for region in _regions(record) for label in _labels(region)]
        return None if record["annotation_id"] is None else (_text(record), labels)
    if not isinstance(record.get("data"), dict):
        return _characters(record)
    done = [
        each for each in record.get("annotations") or record.get("completions") or [] if not each.get("was_cancelled")
    ]
    if not done:
        return None
    chosen = max(reversed(done), key=lambda each: (bool(each.get("ground_truth")), each.get("updated_at") or ""))
    marked = [result for result in chosen["result"] if {"start", "labels"} <= result.get("value", {}).keys()]
    texts = {key: value for key, value in record["data"].items() if isinstance(value, str)}
    targets = {result.get("to_name") for result in marked}
    if len(targets) > 1:
        raise BadRecord("the task labels several texts; export one text a task")
    key = next((key for key in (*targets, *_TEXT) if key in texts), next(iter(texts)) if len(texts) == 1 else None)
    if key is None:
        raise BadRecord(f"which of {', '.join(map(repr, texts))} in 'data' is the text? Name it 'text'")
    return texts[key], [label for result in marked for label in _labels(result["value"])]


def _token_offsets(record: Fields) -> Labelled:
    tokens = _tokens(record)
    words = record[_tokens_key(record) or ""]
    labels: list[Label] = []
    for kind, spans, mention in (label for entity in _entities(record) for label in _labels(entity)):
        if mention is not None:  # the mention tells exclusive ends from inclusive ones
            for extra in (0, 1):
                found = "".join(word for start, end in spans for word in words[start : end + extra])
                if "".join(found.split()) == "".join(mention.split()):
                    spans = tuple((start, end + extra) for start, end in spans)
                    break
            else:
                raise BadRecord(f"the tokens at {list(spans[0])} are not {mention[:60]!r}; correct the offsets")
        labels.append((kind, tuple(tokens.span(start, end - 1) for start, end in spans), None))
    return tokens.text, labels


def _w2ner(record: Fields) -> Labelled:
    tokens = _tokens(record)
    labels: list[Label] = []
    for entity in _entities(record):
        indices = set(map(whole_number, entity["index"]))
        if not indices:
            raise BadRecord("an entity's 'index' is empty; remove the entity")
        firsts = sorted(index for index in indices if index - 1 not in indices)
        lasts = sorted(index for index in indices if index + 1 not in indices)
        labels.append((type_name(entity["type"]), tuple(map(tokens.span, firsts, lasts)), None))
    return tokens.text, labels


def _tagged(record: Fields) -> Labelled:
    tokens = _tokens(record)
    tags, count = _first(record, _TAGS, "list of tags"), len(record[_tokens_key(record) or ""])
    if len(tags) != count:
        raise BadRecord(f"{count} tokens have {len(tags)} tags; give each token one")
    if _list_of(tags, int):
        raise BadRecord("the tags are numbers, and the file has no names for them; save it with `Dataset.to_parquet`")
    return tokens.text, tokens.labels(tag_runs(tags))


def _words(record: Fields) -> Labelled:
    tokens = Tokens(record["words"], record.get("text") or "".join(record["words"]))
    return tokens.text, tokens.words()


LAYOUTS: dict[str, Callable[[Fields], Labelled]] = {
    "spanmill": _characters,
    "doccano": _characters,
    "doccano-utf16": _characters,
    "label-studio": _label_studio,
    "cluener": _cluener,
    "cail": _cail,
    "cmeee": lambda record: _characters(record, inclusive=True),
    "w2ner": _w2ner,
    "tokens": _token_offsets,
    "huggingface": _tagged,
    "words": _words,
}

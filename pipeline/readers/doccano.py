"""doccano exports carry no mentions, and a browser may have counted their offsets in UTF-16 units."""

from collections.abc import Sequence

from .offsets import ASTRAL, Counting, Record, refusal

UTF16 = Counting(utf16=True)


def in_code_points(records: Sequence[Record], name: str, declared_utf16: bool) -> list[Record]:
    """Convert offsets that can only be UTF-16 units, and refuse those that the file's other entities suggest are."""
    converted = [
        record._replace(labels=UTF16.convert(record)) if ASTRAL.search(record.text) else record for record in records
    ]
    doubtful = [pair for pair in zip(records, converted, strict=True) if pair[0].labels != pair[1].labels]
    if declared_utf16 or not doubtful:
        return converted
    as_written, as_units = zip(*doubtful, strict=True)
    if not all(map(_inside, as_units)):
        return list(records)
    known = {
        mention
        for record, other in zip(records, converted, strict=True)
        for mention, label, same in zip(_mentions(record), record.labels, other.labels, strict=True)
        if label == same
    }

    def evidence(record: Record) -> int:
        """Mentions that are labelled elsewhere count for a reading, and those edged with white space against it."""
        return sum(((kind, text) in known) - (text != text.strip()) for kind, text in _mentions(record))

    lead = [evidence(units) - evidence(written) for written, units in doubtful]
    if not all(map(_inside, as_written)):
        return converted if sum(lead) >= 0 else list(records)
    if sum(lead) > 0:
        raise refusal(
            name,
            as_written[lead.index(max(lead))],
            "the offsets after an emoji or a rare character seem to count UTF-16 units; "
            "give --format doccano-utf16 if they do, or --format doccano if they count characters",
        )
    return list(records)


def _inside(record: Record) -> bool:
    return all(0 <= start < end <= len(record.text) for _, spans, _ in record.labels for start, end in spans)


def _mentions(record: Record) -> list[tuple[str, str]]:
    return [(kind, record.text[spans[0][0] : spans[-1][1]]) for kind, spans, _ in record.labels]

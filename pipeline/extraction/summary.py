"""What a run did: printed at its end, and kept in `OUTPUT/_spanmill/runs/`."""

import json
import statistics
import uuid
from collections import Counter
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from .. import storage

REJECTED_SHARE = 0.01
_DRIFT = 1.5
_DRIFT_DOCUMENTS = 20  # with fewer, entities per document is mostly chance
_DRIFT_RUNS = 14
_RECORDS_SEARCHED = 200


@dataclass
class Summary:
    """Counts are of the source files that this run committed."""

    input: str
    output: str
    model: str
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds"))
    seconds: float = 0
    documents: int = 0
    new_documents: int = 0  # those of new or changed files
    entities: int = 0
    empty: int = 0
    rejected: int = 0
    files_done: int = 0
    files_skipped: int = 0
    files_failed: int = 0
    files_retained: int = 0
    files_pruned: int = 0
    actors: int = 0
    documents_per_second: float = 0  # from the first task's start to the last commit
    entities_per_type: dict[str, int] = field(default_factory=dict)
    rejections: dict[str, int] = field(default_factory=dict)  # by reason
    seconds_per_stage: dict[str, float] = field(default_factory=dict)  # read, model and write are summed over calls
    failures: dict[str, str] = field(default_factory=dict)  # by source file
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each makes the exit 1
    plan: dict[str, list[str]] | None = None  # for a dry run: source files by what would be done

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    def count(self, counts: Counter[str]) -> None:
        def under(prefix: str) -> list[tuple[str, int]]:
            return [(key.removeprefix(prefix), count) for key, count in counts.most_common() if key.startswith(prefix)]

        self.documents, self.entities = counts["documents"], counts["entities"]
        self.empty, self.rejected, self.new_documents = counts["empty"], counts["rejected"], counts["arrived"]
        self.entities_per_type, self.rejections = dict(under("type:")), dict(under("reason:")[:20])

    def judge(self, expect_new: bool) -> None:
        """Note what keeps a broken feed from passing for success."""
        if expect_new and not self.new_documents:
            self.problems.append(f"{self.input}: no new document, and --expect-new was given; check the feed")
        if self.failures:
            self.problems.append(f"{len(self.failures)} of the source files failed; the next run tries them again")
        if self.rejected > REJECTED_SHARE * self.documents:
            self.problems.append(
                f"{self.rejected} of {self.documents} documents were rejected, which is over {REJECTED_SHARE:.0%} "
                f"({next(iter(self.rejections), 'no reason given')}); see `status` and `reason` in the documents table"
            )
        if self.documents > self.empty + self.rejected and not self.entities:
            self.warnings.append("no entity was found; check that the model suits these texts, and --text-column")
        if self.documents >= _DRIFT_DOCUMENTS:
            earlier = [run for run in read_runs(self.output, _RECORDS_SEARCHED) if run["documents"] >= _DRIFT_DOCUMENTS]
            rates = [run["entities"] / run["documents"] for run in earlier[-_DRIFT_RUNS:]]
            rate, usual = self.entities / self.documents, statistics.median(rates or [0])
            if rates and not usual / _DRIFT <= rate <= usual * _DRIFT:
                self.warnings.append(
                    f"entities per document moved to {rate:.2f}, from {usual:.2f} in earlier runs; "
                    "check the feed and the model"
                )

    def save(self) -> None:
        name = f"{datetime.fromisoformat(self.started):%Y%m%dT%H%M%S.%f}Z-{uuid.uuid4().hex[:6]}.json"
        record = json.dumps(self.as_dict(), ensure_ascii=False, indent=1)
        storage.write_bytes(storage.join(self.output, "_spanmill", "runs", name), record.encode(errors="replace"))


def read_runs(output: str, last: int | None = None) -> list[dict[str, Any]]:
    """An output's run records, or the `last` few, oldest first."""
    folder = storage.join(output, "_spanmill", "runs")
    paths = [f"{folder}/{file.name}" for file in storage.list_files(folder) if file.name.endswith(".json")]
    return [json.loads(data) for data in storage.each(storage.read_bytes, paths[-(last or len(paths)) :])]

"""A corpus in, the `entities` and `documents` tables out, each row exactly once. `run.extract` is the way in."""

"""Tiny encoders and models, made on the spot."""

import os

from spanmill.pipeline.cpu_settings import SPINNING

os.environ.update(
    SPINNING,
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="disabled",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    GLOO_SOCKET_IFNAME="lo",
)

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["extraction_kit"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of a random two-layer BERT whose vocabulary, like bert-base-chinese's, has no capitals."""
    from tiny import write_encoder

    return write_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def tiny_model(tiny_encoder, tmp_path_factory):
    """The folder of a `crf` model that knows `tiny.documents()` and its kind."""
    from spanmill.models.saving import save
    from tiny import documents, fit, new_model

    folder, train = tmp_path_factory.mktemp("model"), documents(200)
    save(fit(new_model("crf", train, tiny_encoder), train, steps=150), folder)
    return str(folder)

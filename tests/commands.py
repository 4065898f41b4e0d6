"""Running the command line in this process."""

import json

from spanmill.jobs.cli import app
from typer.testing import CliRunner


def run(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def result_of(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def refusal_of(*arguments):
    result = run(*arguments, code=2)
    assert not result.stdout
    assert result.stderr.count("\n") == 1
    return result.stderr

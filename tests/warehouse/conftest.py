import os

import pytest
from compare import skein


@pytest.fixture
def db(tmp_path):
    """A connection to a new server."""
    with skein(os.environ["SKEIN"], tmp_path) as connection:
        yield connection

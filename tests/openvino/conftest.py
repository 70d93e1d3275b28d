import pytest

import webnn


@pytest.fixture
def context():
    with webnn.create_context(device="openvino:CPU", fallback=False, cache=False) as context:
        yield context

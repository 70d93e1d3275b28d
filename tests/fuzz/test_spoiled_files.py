import os
from collections import Counter

import pytest
from fuzz_files import outcomes
from fuzz_mutations import FORMATS

COUNT = 20_000 if os.environ.get("WEBNN_TEST_FULL") == "1" else 300


@pytest.mark.parametrize("format", FORMATS)
def test_every_outcome_is_a_result_or_an_error(format):
    found = list(outcomes([format, number] for number in range(COUNT)))
    assert {name[1]: why for name, verdict, why, _ in found if verdict == "fault"} == {}
    counts = Counter(verdict for _, verdict, _, _ in found)
    assert min(counts["result"], counts["refused"]) > COUNT // 10, "the changes reach too little"

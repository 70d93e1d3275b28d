from webnn.testing import check_backend


def test_conformance():
    report = check_backend("tutorial", fallback=False)
    assert report.ok, str(report)

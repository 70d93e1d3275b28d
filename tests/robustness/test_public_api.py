import public_api


def test_the_public_api_is_as_listed():
    listed, found = public_api.LISTING.read_text("utf-8").splitlines(), public_api.listing()
    assert [line for line in listed if line not in found] == [], "this breaks users' programs"
    advice = "make it private, or list it for good with `python tests/support/public_api.py`"
    assert [line for line in found if line not in listed] == [], advice

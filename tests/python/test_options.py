"""Options from Python, which go through the library's one table."""

import pytest

import tenter
from tenter import _native, _options


def test_an_unknown_option_suggests_the_nearest():
    with pytest.raises(tenter.ArgumentError, match="did you mean threads"):
        _native.check_options(_options.as_text({"thread": 2}))

"""Has real Paddle save snippets as models in both formats, and compares our runs of them with its eager results."""

import pickle

import pytest

import oarlock
from oarlock import paddle
from tests import parity

FORMATS = ("legacy", "pir")


def test_of(table):
    """A format among a snippet's options limits it to that one."""
    snippets, folders = parity.snippets_in(table), {}
    cases = [
        (snippet, kind)
        for snippet in snippets
        for kind in [option for option in parity.options_of(snippet) if option in FORMATS] or FORMATS
    ]

    @pytest.mark.parametrize(("snippet", "kind"), cases)
    def test(oracle, tmp_path_factory, snippet, kind):
        if kind not in folders:
            folders[kind] = tmp_path_factory.mktemp(kind)
            (folders[kind] / "snippets").write_bytes(pickle.dumps(snippets))
            oracle(
                "tests.oracle.export_snippets", folders[kind], FLAGS_enable_pir_api=str(int(kind == "pir"))
            )
        index = snippets.index(snippet)
        feeds = pickle.loads((folders[kind] / "feeds").read_bytes())[index]
        assert isinstance(feeds, dict), feeds
        model = oarlock.load(folders[kind] / f"model{index}")
        paddle.seed(0)
        results = model(**{name: feeds[name] for name in model.input_names})
        got = [parity.Held(y.dtype.name, y) for y in (results if isinstance(results, list) else [results])]
        expected = parity.theirs(snippets)[snippet]["result"]
        parity.compare("result", got, expected if isinstance(expected, list) else [expected], [])

    return test


test_of.__test__ = False

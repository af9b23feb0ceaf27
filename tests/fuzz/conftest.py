import pytest


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all of a test's examples, each of which writes its files anew. It is home too."""
    folder = tmp_path_factory.mktemp("é and space")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "ACPQ_HOME", "XDG_CONFIG_HOME"):
            patch.setenv(name, str(folder))
        yield folder

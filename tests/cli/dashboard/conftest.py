import pytest
from playwright.sync_api import expect

from tests.cli.dashboard.site import dashboard, open_browser
from tests.rig.cluster import local_cluster
from tests.rig.tools import ToolMissing
from tests.rig.user import User
from tests.rig.waiting import PATIENCE_SECONDS


@pytest.fixture(scope="module")
def site(tmp_path_factory, nats_server):
    """On a cluster of its own, since the page shows all that is there."""
    directory = tmp_path_factory.mktemp("dashboard")
    with local_cluster(directory, nats_server) as env, dashboard(User(env, directory)) as site:
        yield site


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session, since its event loop keeps async tests from running."""
    try:
        with open_browser() as browser:
            yield browser
    except ToolMissing as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="module")
def tab(browser, site):
    tab = browser.new_page()
    tab.set_default_timeout(PATIENCE_SECONDS * 1000)
    tab.faults = []
    tab.on("pageerror", lambda error: tab.faults.append(error.stack))
    tab.on("console", lambda line: "Policy" in line.text and tab.faults.append(line.text))
    tab.goto(site.url)
    expect(tab.get_by_text("No runs yet")).to_be_visible()
    assert tab.url == f"{site.origin}/"
    return tab


@pytest.fixture
def page(tab):
    yield tab
    faults, tab.faults = tab.faults, []
    assert not faults

"""Reading a metrics port."""

from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from acpq_cli.local.broker import free_port as free_port


def get(port, path, host="127.0.0.1"):
    """The status and the body. The status is None if nothing answers."""
    try:
        with build_opener(ProxyHandler({})).open(f"http://{host}:{port}{path}", timeout=30) as page:
            return page.status, page.read().decode()
    except HTTPError as refusal:
        return refusal.code, refusal.read().decode()
    except OSError as error:
        return None, str(error)


def is_ready(port):
    return get(port, "/readyz")[0] == 200


def scrape(port):
    """Each sample's value, under its name and its labels' values: `acpq_runs_total failed`."""
    status, text = get(port, "/metrics")
    families = text_string_to_metric_families(text) if status == 200 else ()
    samples = [sample for family in families for sample in family.samples]
    return {" ".join([s.name, *s.labels.values()]): s.value for s in samples}


def shows(port, expected):
    return expected.items() <= scrape(port).items()

"""Reads a worker's HTTP endpoint."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from support.waiting import wait_until


class Endpoint:
    def __init__(self, url):
        self.url, self.port = url, urlsplit(url).port

    def get(self, path):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metrics(self):
        """By name and label values, as in `memstore_compactions_total:failed`."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return {
            ":".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples
        }

    def wait_for(self, name, value):
        wait_until(lambda: self.metrics().get(name) == value, f"{name} to be {value}")

    def wait_until(self, path, status):
        """Gives the body."""

        def body():
            found, text = self.get(path)
            return found == status and text

        return wait_until(body, f"{path} to answer {status}")

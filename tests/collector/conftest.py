import os
import re
import subprocess

import pytest
from mmdb_writer import MMDBWriter
from netaddr import IPSet
from serving import Skein, free_port


@pytest.fixture
def skein(tmp_path):
    """A collecting server with the site `shop`, whose `tag` and `key` it has as attributes."""
    countries = MMDBWriter(ip_version=6, ipv4_compatible=True)
    countries.insert_network(IPSet(["192.0.2.0/24"]), {"country": {"iso_code": "NZ"}})
    countries.insert_network(IPSet(["2001:db8::/32"]), {"country_code": "br"})
    countries.to_db_file(f"{tmp_path}/countries.mmdb")
    address = f"127.0.0.1:{free_port()}"
    flags = ["--collect-listen", address, "--geoip", f"{tmp_path}/countries.mmdb"]
    with Skein(tmp_path, *flags) as server:
        server.collector = f"http://{address}"
        site = ["site", "shop", "--url", server.collector, "--data", f"{tmp_path}/skein"]
        server.tag = subprocess.check_output([os.environ["SKEIN"], *site], text=True)
        server.key = re.search(r'data-key="(\w+)"', server.tag)[1]
        yield server

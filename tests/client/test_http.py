"""The HTTP client of the alerts and the model's endpoint."""

from itertools import repeat

import pytest

from support.endpoint import endpoint
from unpoison.client.http import NoReply, post_json


def test_a_reply_without_end_is_cut_by_size_or_by_time():
    with endpoint(lambda request: (200, repeat(b"x"))) as server:
        assert post_json(server.url, b"{}", {}, seconds=60, reply_bytes=5) == (200, b"xxxxx")
        with pytest.raises(NoReply, match=r"^TimeoutError$"):
            post_json(server.url, b"{}", {}, seconds=0.2, reply_bytes=1 << 40)


@pytest.mark.parametrize(
    ("use_proxy", "no_proxy", "proxied"), [(True, "", True), (False, "", False), (True, "127.0.0.1", False)]
)
def test_a_proxy_is_used_only_when_asked_for(monkeypatch, use_proxy, no_proxy, proxied):
    with endpoint(lambda request: (200, [])) as server, endpoint(lambda request: (202, [])) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", no_proxy)
        assert post_json(server.url, b"{}", {}, seconds=60, use_proxy=use_proxy).status == (202 if proxied else 200)
